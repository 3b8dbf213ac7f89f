// Package sign verifies and makes the signatures that HTTP requests carry:
// AWS's SigV4 and SigV4a, Azure's Shared Key, RFC 9421 and JSON Web Tokens. It
// must not know whose key it is given, a guest's or the real one.
package sign

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/weirproject/weir/pkg/internal/wire/request"
)

const (
	sigV4  = "AWS4-HMAC-SHA256"
	sigV4a = "AWS4-ECDSA-P256-SHA256"

	amzTime   = "20060102T150405Z"
	amzDate   = "X-Amz-Date"
	amzToken  = "X-Amz-Security-Token"
	amzSHA256 = "X-Amz-Content-Sha256"

	// maxSignedHeaders bounds the work that one signature can ask for.
	maxSignedHeaders = 256
)

// ErrMismatch says that a signature or a digest is not that of the request.
var ErrMismatch = errors.New("the signature does not match the request")

// Unsupported is the error for a scheme that is recognised but cannot be
// signed again. It is the scheme's name.
type Unsupported string

func (u Unsupported) Error() string { return string(u) + " is not supported" }

// AWSKey is an access key. Token is empty unless the key is temporary.
type AWSKey struct{ ID, Secret, Token string }

// AWS is what a request says about its own AWS signature.
type AWS struct {
	KeyID, Token, Signature string
	Service                 string
	// Regions has one element, except under SigV4a, where they may be patterns.
	Regions []string
	Time    time.Time
	// Presigned is true for a signature in the query, which lasts for Expires.
	Presigned bool
	Expires   time.Duration

	algorithm string
	headers   []string
	reading   reading
}

// ParseAWS returns nil for a request without an AWS signature. Beside an error
// it returns what it could read, which includes KeyID wherever there is one.
func ParseAWS(r *request.Request) (*AWS, error) {
	var header string
	all := r.Header["Authorization"]
	if i := slices.IndexFunc(all, func(v string) bool { return strings.HasPrefix(v, "AWS") }); i >= 0 {
		header = all[i]
	}
	var query Params
	if strings.Contains(r.Query, "X-Amz-") || strings.Contains(r.Query, "AWSAccessKeyId") {
		query = ParseParams(r.Query)
	}
	presigned := query.Has("X-Amz-Credential") || query.Has("AWSAccessKeyId")
	if header == "" && !presigned {
		return nil, nil
	}
	a := &AWS{Presigned: header == ""}
	var err error
	if a.Presigned {
		err = a.parseQuery(query)
	} else {
		err = a.parseHeader(header, r.Header)
	}
	if len(all) > 1 || presigned && len(all) > 0 {
		err = errors.New("the request is authenticated in more than one way")
	}
	return a, err
}

func (a *AWS) parseHeader(header string, h http.Header) error {
	var rest string
	a.algorithm, rest, _ = strings.Cut(header, " ")
	if a.algorithm == "AWS" {
		a.KeyID, a.Signature, _ = strings.Cut(rest, ":")
		return Unsupported("AWS Signature Version 2")
	}
	fields := make(map[string]string, 3)
	for field := range strings.SplitSeq(rest, ",") {
		name, value, _ := strings.Cut(strings.TrimSpace(field), "=")
		if _, twice := fields[name]; twice || len(fields) == 3 {
			a.KeyID, _, _ = strings.Cut(fields["Credential"], "/")
			return errors.New("the Authorization header has fields to spare")
		}
		fields[name] = value
	}
	a.Signature, a.Token = fields["Signature"], h.Get(amzToken)
	when := h.Get(amzDate)
	if t, err := http.ParseTime(h.Get("Date")); when == "" && err == nil {
		when = t.Format(amzTime)
	} else if when == "" {
		when = h.Get("Date")
	}
	return a.parseScope(fields["Credential"], fields["SignedHeaders"], when, strings.Join(h["X-Amz-Region-Set"], ","))
}

func (a *AWS) parseQuery(q Params) error {
	if !q.Has("X-Amz-Credential") {
		a.KeyID, a.Signature, a.Token = q.Get("AWSAccessKeyId"), q.Get("Signature"), q.Get("x-amz-security-token")
		return Unsupported("AWS Signature Version 2")
	}
	a.algorithm, a.Signature, a.Token = q.Get("X-Amz-Algorithm"), q.Get("X-Amz-Signature"), q.Get(amzToken)
	err := a.parseScope(q.Get("X-Amz-Credential"), q.Get("X-Amz-SignedHeaders"), q.Get(amzDate), q.Get("X-Amz-Region-Set"))
	if err != nil {
		return err
	}
	for _, name := range []string{"Algorithm", "Credential", "Date", "Expires", "Region-Set", "Security-Token", "Signature", "SignedHeaders"} {
		if q.Count("X-Amz-"+name) > 1 {
			return fmt.Errorf("X-Amz-%s is given twice", name)
		}
	}
	if q.Has("X-Amz-Expires") {
		seconds, err := strconv.ParseUint(q.Get("X-Amz-Expires"), 10, 31)
		if err != nil || seconds == 0 {
			return errors.New("X-Amz-Expires is not a positive number of seconds")
		}
		a.Expires = time.Duration(seconds) * time.Second
	}
	return nil
}

func (a *AWS) parseScope(credential, headers, when, regionSet string) error {
	scope := strings.Split(credential, "/")
	a.KeyID = scope[0]
	switch {
	case a.algorithm != sigV4 && a.algorithm != sigV4a:
		return Unsupported(fmt.Sprintf("the signing algorithm %.32q", a.algorithm))
	case a.algorithm == sigV4 && len(scope) == 5 && scope[4] == "aws4_request":
		a.Regions, a.Service = scope[2:3], scope[3]
	case a.algorithm == sigV4a && len(scope) == 4 && scope[3] == "aws4_request":
		a.Regions, a.Service = strings.Split(strings.ReplaceAll(regionSet, " ", ""), ","), scope[2]
	default:
		return errors.New("the credential scope is malformed")
	}
	if a.Service == "" {
		return errors.New("the credential scope names no service")
	}
	var err error
	if a.Time, err = time.Parse(amzTime, when); err != nil || len(when) != len(amzTime) || scope[1] != when[:8] {
		return errors.New("the request's date is missing, malformed, or not that of the credential scope")
	}
	a.headers = strings.SplitN(headers, ";", maxSignedHeaders+1)
	switch {
	case len(a.headers) > maxSignedHeaders:
		return fmt.Errorf("more than %d headers are signed", maxSignedHeaders)
	case !slices.IsSorted(a.headers) || len(slices.Compact(slices.Clone(a.headers))) != len(a.headers):
		return errors.New("the signed headers are not listed once each and in order")
	case !slices.Contains(a.headers, "host"):
		return errors.New("the Host header is not signed")
	case a.Signature == "":
		return errors.New("the signature is missing")
	}
	return nil
}

// S3 reports whether the service follows S3's variant of the algorithm.
func (a *AWS) S3() bool { return isS3(a.Service) }

func isS3(service string) bool {
	return service == "s3" || service == "s3express" || strings.HasPrefix(service, "s3-")
}

// Payload returns what stands for the body in the signature: its SHA-256 in
// hex, or the name of a mode. It is empty if the request does not say, and
// then the body itself has to be hashed.
func (a *AWS) Payload(r *request.Request) (string, error) {
	payload := r.Header.Get(amzSHA256)
	if payload == "" && a.Presigned {
		if payload = ParseParams(r.Query).Get(amzSHA256); payload == "" && a.S3() {
			payload = UnsignedPayload
		}
	}
	switch {
	case strings.HasSuffix(payload, "-EVENTS") || strings.HasPrefix(r.Header.Get("Content-Type"), "application/vnd.amazon.eventstream"):
		return "", Unsupported("an AWS event stream")
	case payload == "", payload == UnsignedPayload, IsSHA256(payload):
		return payload, nil
	case payload == unsignedTrailer, strings.TrimSuffix(payload, "-TRAILER") == "STREAMING-"+a.algorithm+"-PAYLOAD":
		return payload, nil
	}
	return "", Unsupported(fmt.Sprintf("the payload mode %.48q", payload))
}

// UnsignedPayload is the mode in which the signature does not cover the body.
const UnsignedPayload = "UNSIGNED-PAYLOAD"

// IsSHA256 reports whether s is a SHA-256 digest in hex.
func IsSHA256(s string) bool { return len(s) == 64 && strings.Trim(s, "0123456789abcdefABCDEF") == "" }
