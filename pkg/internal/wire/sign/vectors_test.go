package sign

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/weirproject/weir/pkg/internal/wire/request"
)

func vectors(t *testing.T, pattern string) []string {
	t.Helper()
	dirs, _ := filepath.Glob("../../../../../shared/vectors/" + pattern)
	if len(dirs) == 0 {
		t.Skipf("../shared/vectors/%s is missing", pattern)
	}
	return dirs
}

func readVector(t *testing.T, dir, name string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(dir, name))
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

// parseRequest is laxer than net/http, as the vectors need.
func parseRequest(text string) *request.Request {
	head, body, _ := strings.Cut(text, "\n\n")
	lines := strings.Split(strings.ReplaceAll(strings.TrimSpace(head), "\n ", " "), "\n")
	r := &request.Request{TLS: true, Header: http.Header{}, Body: request.Bytes([]byte(body))}
	var target string
	r.Method, target, _ = strings.Cut(strings.TrimSuffix(lines[0], " HTTP/1.1"), " ")
	r.Path, r.Query, _ = strings.Cut(target, "?")
	for _, line := range lines[1:] {
		name, value, _ := strings.Cut(line, ":")
		r.Header.Add(name, strings.TrimSpace(value))
	}
	r.Host, r.Authority = r.Header.Get("Host"), r.Header.Get("Host")
	r.Header.Del("Host")
	return r
}

func verifyAWS(r *request.Request, key AWSKey) (a *AWS, payload string, err error) {
	if a, err = ParseAWS(r); a == nil || err != nil {
		return nil, "", fmt.Errorf("no signature: %w", err)
	}
	if payload, err = a.Payload(r); err != nil {
		return nil, "", err
	} else if payload == "" {
		body, _ := io.ReadAll(r.Body.Reader())
		payload = hashHex(body)
	}
	_, err = a.Verify(r, key, payload)
	return a, payload, err
}

func TestAWSVectors(t *testing.T) {
	for _, dir := range vectors(t, "aws-signing-test-suite/v4*/*") {
		for _, place := range []string{"header", "query"} {
			t.Run(filepath.Base(filepath.Dir(dir))+"/"+filepath.Base(dir)+"/"+place, func(t *testing.T) {
				checkVector(t, dir, place)
			})
		}
	}
}

func checkVector(t *testing.T, dir, place string) {
	var context struct{ Credentials map[string]string }
	if err := json.Unmarshal([]byte(readVector(t, dir, "context.json")), &context); err != nil {
		t.Fatal(err)
	}
	key := AWSKey{context.Credentials["access_key_id"], context.Credentials["secret_access_key"], context.Credentials["token"]}
	if _, err := os.Stat(filepath.Join(dir, place+"-signed-request.txt")); err != nil {
		// Two SigV4a cases come without output. All they can show is a round trip.
		r := parseRequest(readVector(t, dir, "request.txt"))
		r.Header.Set("X-Amz-Region-Set", "us-east-1")
		a := AWS{algorithm: sigV4a, Service: "service", headers: []string{"host"}, Presigned: place == "query"}
		if a.Presigned {
			r.Query += "&X-Amz-Algorithm=" + sigV4a
		}
		if _, err := a.Sign(r, key, emptySHA256); err != nil {
			t.Fatal(err)
		}
		if _, _, err := verifyAWS(r, key); err != nil {
			t.Fatal(err)
		}
		return
	}
	signed := readVector(t, dir, place+"-signed-request.txt")
	r := parseRequest(signed)
	other := AWSKey{"OTHER", "another secret", key.Token}
	if _, _, err := verifyAWS(r, AWSKey{key.ID, other.Secret, key.Token}); err != ErrMismatch {
		t.Fatalf("with the wrong secret: %v", err)
	}
	a, payload, err := verifyAWS(r, key)
	if err != nil {
		t.Fatal(err)
	}
	if got, want := a.canonical(r, payload), readVector(t, dir, place+"-canonical-request.txt"); got != want {
		t.Fatalf("canonical request:\n%s\nwant:\n%s", got, want)
	}
	// There and back again: under another key, and then under the vector's.
	for _, next := range []AWSKey{other, key} {
		if _, err := a.Sign(r, next, payload); err != nil {
			t.Fatal(err)
		}
		if a, _, err = verifyAWS(r, next); err != nil || a.KeyID != next.ID {
			t.Fatalf("signed by %s: %v", next.ID, err)
		}
	}
	want := parseRequest(signed)
	if a.algorithm == sigV4 && (r.Query != want.Query || fmt.Sprint(r.Header) != fmt.Sprint(want.Header)) {
		t.Errorf("signed again:\n%s %v\nwant:\n%s %v", r.Query, r.Header, want.Query, want.Header)
	}
}

func TestDoubleEncoding(t *testing.T) {
	for _, dir := range vectors(t, "aws-sigv4-double-encode/double-*") {
		r := parseRequest(readVector(t, dir, "header-signed-request.txt"))
		a, err := ParseAWS(r)
		if err != nil {
			t.Fatal(err)
		}
		a.reading = a.readings()[0]
		r.Header.Set(amzDate, "20210511T154045Z") // one signed request has another date than its canonical form
		if got, want := a.canonical(r, emptySHA256), readVector(t, dir, "header-canonical-request.txt"); got != want {
			t.Errorf("canonical request:\n%s\nwant:\n%s", got, want)
		}
	}
}
