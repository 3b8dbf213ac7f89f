package main

import (
	"bytes"
	"crypto/sha1"
	"encoding/base64"
	"encoding/binary"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
)

const (
	// bundlePath holds the image's roots and Weir's. The image's are still
	// needed for hosts that a rule passes through.
	bundlePath = "/etc/ssl/certs/ca-certificates.crt"
	caPath     = "/etc/ssl/weir-ca.crt"
	// debianKeystore is where the cacerts of Debian's and Alpine's JDKs point.
	debianKeystore = "/etc/ssl/certs/java/cacerts"
)

var (
	otherBundles = []string{
		"/etc/pki/tls/certs/ca-bundle.crt", "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
		"/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem",
	}
	// anchors keep Weir's certificate trusted when a package rebuilds the bundle.
	anchors   = []string{"/usr/local/share/ca-certificates", "/etc/pki/ca-trust/source/anchors"}
	keystores = []string{
		"/etc/pki/ca-trust/extracted/java/cacerts",
		"/usr/lib/jvm/*/lib/security/cacerts", "/usr/lib/jvm/*/jre/lib/security/cacerts",
		"/usr/java/*/lib/security/cacerts", "/usr/local/*/lib/security/cacerts",
		"/opt/*/lib/security/cacerts", "/opt/*/*/lib/security/cacerts", "/opt/java/*/jre/lib/security/cacerts",
	}
	browsers = []string{"/etc/chromium", "/etc/chromium-browser", "/etc/opt/chrome", "/etc/opt/chrome_for_testing", "/etc/opt/edge"}
)

// trustEnv points the programs that carry roots of their own at the bundle.
func trustEnv() []string {
	env := []string{"NODE_EXTRA_CA_CERTS=" + caPath, "DENO_CERT=" + caPath}
	for _, name := range []string{
		"SSL_CERT_FILE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "REQUESTS_CA_BUNDLE", "PIP_CERT", "AWS_CA_BUNDLE",
		"HTTPLIB2_CA_CERTS", "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH", "CARGO_HTTP_CAINFO", "NIX_SSL_CERT_FILE",
	} {
		env = append(env, name+"="+bundlePath)
	}
	return env
}

// imageRoots returns the image's own bundle, and its certificates.
var imageRoots = sync.OnceValues(func() (bundle []byte, ders [][]byte) {
	for _, path := range append([]string{bundlePath}, otherBundles...) {
		if bundle, _ = readFile(path); len(bundle) > 0 {
			break
		}
	}
	return bundle, certificates(bundle)
})

// trust installs Weir's certificate wherever programs look for roots.
func trust(ca []byte, user account) error {
	if len(ca) == 0 {
		return nil
	}
	own := certificates(ca)
	if len(own) == 0 {
		return errors.New("it is not a PEM certificate")
	}
	bundle, roots := imageRoots()
	bundle = slices.Concat(bundle, []byte("\n"), ca)
	keystore := javaKeystore(slices.Concat(roots, own))

	files := map[string][]byte{bundlePath: bundle, caPath: ca, debianKeystore: keystore}
	for _, path := range otherBundles {
		if _, err := os.Stat(path); err == nil {
			files[path] = bundle
		}
	}
	for _, dir := range anchors {
		if _, err := os.Stat(dir); err == nil {
			files[dir+"/weir.crt"] = ca
		}
	}
	for _, pattern := range keystores {
		paths, _ := filepath.Glob(pattern)
		for _, path := range paths {
			if link, _ := os.Readlink(path); link != debianKeystore {
				files[path] = keystore
			}
		}
	}
	for _, dir := range browsers {
		files[dir+"/policies/managed/weir.json"] = fmt.Appendf(nil,
			"{\"CACertificates\": [%q], \"DnsOverHttpsMode\": \"off\"}\n", base64.StdEncoding.EncodeToString(own[0]))
	}
	for path, data := range files {
		if err := replace(path, data); err != nil {
			return err
		}
	}

	// A database that the image has brought is its own affair.
	path := filepath.Join(user.Home, nssPath)
	if _, err := os.Lstat(path); err == nil {
		return nil
	}
	database, err := nssDatabase(own[0])
	if err == nil {
		err = place(path, database, 0o600, user, true)
	}
	// A home on a volume that is full must not keep its user from making room.
	if errors.Is(err, syscall.EROFS) || errors.Is(err, syscall.ENOSPC) {
		return nil
	}
	return err
}

func certificates(bundle []byte) (ders [][]byte) {
	for block, rest := pem.Decode(bundle); block != nil; block, rest = pem.Decode(rest) {
		if block.Type == "CERTIFICATE" {
			ders = append(ders, block.Bytes)
		}
	}
	return ders
}

// javaKeystore encodes trusted certificates as JKS, which every Java reads.
func javaKeystore(ders [][]byte) []byte {
	const magic, version, trustedEntry = 0xfeedfeed, 2, 2
	var out bytes.Buffer
	put := func(v any) { _ = binary.Write(&out, binary.BigEndian, v) }
	text := func(s string) {
		put(uint16(len(s)))
		out.WriteString(s)
	}
	put([]uint32{magic, version, uint32(len(ders))})
	for i, der := range ders {
		put(uint32(trustedEntry))
		text(fmt.Sprintf("root-%d", i))
		put(uint64(0)) // when the entry was made
		text("X.509")
		put(uint32(len(der)))
		out.Write(der)
	}
	// The format's checksum: the customary password in UTF-16, a fixed phrase, the entries.
	sum := sha1.New()
	for _, c := range []byte("changeit") {
		sum.Write([]byte{0, c})
	}
	sum.Write([]byte("Mighty Aphrodite"))
	sum.Write(out.Bytes())
	return sum.Sum(out.Bytes())
}
