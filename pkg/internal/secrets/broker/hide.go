package broker

import (
	"bytes"
	"io"
	"net/http"
	"net/url"
	"strings"
)

// maxErrorReply is how much of an error is searched for a real signature.
const maxErrorReply = 64 << 10

// hide has a real signature taken out of a redirect or an error, where services
// repeat it. With it, the request could be made again without Weir.
func (u *Use) hide(signature string) {
	u.replies = append(u.replies, func(resp *http.Response) error {
		if resp.StatusCode < 300 {
			return nil
		}
		mask := strings.Repeat("0", len(signature))
		editHeader(resp.Header, "Location", strings.NewReplacer(signature, mask, url.QueryEscape(signature), mask).Replace)
		if resp.Body == nil || resp.ContentLength == 0 {
			return nil
		}
		head, err := io.ReadAll(io.LimitReader(resp.Body, maxErrorReply))
		if err != nil {
			return withheld(err)
		}
		head = bytes.ReplaceAll(head, []byte(signature), []byte(mask))
		// S3 spells out the session token here, in a hex with spaces.
		_, rest, _ := bytes.Cut(head, []byte("<CanonicalRequestBytes>"))
		text, _, _ := bytes.Cut(rest, []byte("<"))
		copy(text, bytes.Repeat([]byte{' '}, len(text)))
		resp.Body = replacedBody{io.MultiReader(bytes.NewReader(head), resp.Body), resp.Body}
		return nil
	})
}

// A replacedBody still closes the connection's own.
type replacedBody struct {
	io.Reader
	io.Closer
}
