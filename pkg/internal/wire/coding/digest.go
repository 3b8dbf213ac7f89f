package coding

import "net/http"

// DropDigests removes the headers that vouch for a body's bytes, for a body that has been changed.
func DropDigests(h http.Header) {
	for _, name := range []string{"Content-Md5", "Content-Digest", "Repr-Digest", "Digest", "X-Amz-Crc32"} {
		delete(h, name)
	}
}
