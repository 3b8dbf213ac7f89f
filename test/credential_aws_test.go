package test

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"encoding/xml"
	"fmt"
	"io"
	"net/http"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/test/internal/lab"
)

var (
	realAccessKey = aws.Credentials{AccessKeyID: "AKIA" + "ZQ4TN7WC2LX6VB3H", SecretAccessKey: "Zq4/Tn8Wc2Lx6Vb0Hs5+Jd9Rk3Mf7Yp1Ga5Ue9Ci"}
	realSession   = aws.Credentials{
		AccessKeyID: "ASIA" + "MF7YP2GA5UE6CI3K", SecretAccessKey: "Ko8Bw2Dt6/Nz0Xh4Qs7Lr1+Mf7Yp1Ga5Ue9Ci3Tn",
		SessionToken: "IQoJb3JpZ2luX2Vj" + strings.Repeat("Hs5Jd9/Rk3+Mf7Yp", 12),
	}
)

func accessKeyLab(l *lab.Lab) (*lab.Daemon, *lab.Sandbox, aws.Credentials) {
	l.T.Helper()
	l.Setenv("REAL_ID", realAccessKey.AccessKeyID)
	l.Setenv("REAL_SECRET", realAccessKey.SecretAccessKey)
	d := credentialLab(l, `credential "aws" "cloud" {
		hosts             = ["s3.example.com", "sts.example.com"]
		access_key_id     = env("REAL_ID")
		secret_access_key = env("REAL_SECRET")
	}`, "cloud")
	s := d.Create()
	return d, s, aws.Credentials{AccessKeyID: s.Env("AWS_ACCESS_KEY_ID"), SecretAccessKey: s.Env("AWS_SECRET_ACCESS_KEY")}
}

var signedHeaderList = regexp.MustCompile(`SignedHeaders=([^,]+), ?Signature=(\w+)`)

// signedBy has AWS's SDK sign what an origin got, and compares.
func signedBy(t testing.TB, got lab.Request, key aws.Credentials, service string) bool {
	t.Helper()
	m := signedHeaderList.FindStringSubmatch(got.Header.Get("Authorization"))
	at, err := time.Parse("20060102T150405Z", got.Header.Get("X-Amz-Date"))
	if m == nil || err != nil {
		return false
	}
	req, _ := http.NewRequest(got.Method, "https://"+got.Host+got.URI, nil)
	for name := range strings.SplitSeq(m[1], ";") {
		if name == "content-length" {
			req.ContentLength, _ = strconv.ParseInt(got.Header.Get(name), 10, 64)
		} else if name != "host" {
			req.Header.Set(name, got.Header.Get(name))
		}
	}
	payload := got.Header.Get("X-Amz-Content-Sha256")
	if payload == "" {
		payload = fmt.Sprintf("%x", sha256.Sum256(got.Body))
	}
	err = v4.NewSigner().SignHTTP(t.Context(), key, req, payload, service, "eu-west-1", at)
	return err == nil && strings.HasSuffix(req.Header.Get("Authorization"), m[2]) && strings.Contains(got.Header.Get("Authorization"), key.AccessKeyID)
}

// fetchSigned signs one body, and sends another.
func fetchSigned(t testing.TB, s *lab.Sandbox, key aws.Credentials, service, signed, body string) lab.Reply {
	t.Helper()
	req, _ := http.NewRequest("POST", "https://"+service+".example.com/", nil)
	req.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	if err := v4.NewSigner().SignHTTP(t.Context(), key, req, fmt.Sprintf("%x", sha256.Sum256([]byte(signed))), service, "eu-west-1", time.Now()); err != nil {
		t.Fatal(err)
	}
	var headers []string
	for name := range req.Header {
		headers = append(headers, name+": "+req.Header.Get(name))
	}
	return s.Fetch(req.Method, req.URL.String(), body, headers...)
}

func TestAnAWSKeyAndItsSessionsStayInWeir(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	s3 := l.Origin("s3.example.com", http.HandlerFunc(repeatRequest))
	sts := l.Origin("sts.example.com", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		fmt.Fprintf(w, "<R><AccessKeyId>%s</AccessKeyId><SecretAccessKey>%s</SecretAccessKey><SessionToken>%s</SessionToken></R>",
			realSession.AccessKeyID, realSession.SecretAccessKey, realSession.SessionToken)
	}))
	d, s, key := accessKeyLab(l)

	wrong := aws.Credentials{AccessKeyID: key.AccessKeyID, SecretAccessKey: "wrong"}
	large := "Action=GetCallerIdentity&a=" + strings.Repeat("b", 2_400_000)
	wantCredentialRefusal(l, fetchSigned(t, s, wrong, "sts", "a=b", "a=b"), api.ReasonBadSignature)
	wantCredentialRefusal(l, fetchSigned(t, s, key, "sts", "a=b", "a=c"), api.ReasonBadSignature)
	wantCredentialRefusal(l, fetchSigned(t, s, key, "sts", large, large+"c"), api.ReasonBadSignature)
	if len(sts.Requests()) > 0 {
		t.Fatal("a wrong signature was made good")
	}

	var received string
	for _, body := range []string{strings.Replace(large, "GetCallerIdentity", "AssumeRole", 1), "Action=AssumeRole"} {
		if received = wantPassed(t, fetchSigned(t, s, key, "sts", body, body)); !signedBy(t, sts.Last(), realAccessKey, "sts") {
			t.Errorf("STS got %v", sts.Last().Header)
		}
	}
	var session struct{ AccessKeyId, SecretAccessKey, SessionToken string }
	if err := xml.Unmarshal([]byte(received), &session); err != nil {
		t.Fatal(err)
	}
	d.Stop()
	d.Start()
	key = aws.Credentials{AccessKeyID: session.AccessKeyId, SecretAccessKey: session.SecretAccessKey, SessionToken: session.SessionToken}
	l.Origin("code.example.com", nil)
	wantCredentialRefusal(l, fetchSigned(t, s, key, "code", "", ""), api.ReasonCredentialScope)
	received += s.Exec(`curl -sS --aws-sigv4 aws:amz:eu-west-1:s3 -u "$1:$2" -H "X-Amz-Security-Token: $3" https://s3.example.com/b/k`,
		key.AccessKeyID, key.SecretAccessKey, key.SessionToken).OK()
	if got := s3.Last(); !signedBy(t, got, realSession, "s3") || got.Header.Get("X-Amz-Security-Token") != realSession.SessionToken {
		t.Errorf("S3 got %v", got.Header)
	}
	wantNothingReal(l, s, received, realAccessKey.AccessKeyID, realAccessKey.SecretAccessKey,
		realSession.AccessKeyID, realSession.SecretAccessKey, realSession.SessionToken)
}

// putSignedChunks uploads chunks of 64 KiB, and spoils the one at index bad.
func putSignedChunks(t testing.TB, s *lab.Sandbox, key aws.Credentials, chunks, bad int) (*http.Response, error) {
	t.Helper()
	const mode, overhead = "STREAMING-AWS4-HMAC-SHA256-PAYLOAD", len(";chunk-signature=\r\n\r\n") + 64
	data, at := bytes.Repeat([]byte("a line of text.\n"), 4096), time.Now()
	body, w := io.Pipe()
	req, _ := http.NewRequest("PUT", "https://s3.example.com/b/k", body)
	req.ContentLength = int64(chunks*(len("10000")+overhead+len(data)) + len("0") + overhead)
	req.Header = http.Header{"X-Amz-Content-Sha256": {mode}, "X-Amz-Decoded-Content-Length": {strconv.Itoa(chunks * len(data))}}
	if err := v4.NewSigner().SignHTTP(t.Context(), key, req, mode, "s3", "eu-west-1", at); err != nil {
		t.Fatal(err)
	}
	seed, _ := hex.DecodeString(signedHeaderList.FindStringSubmatch(req.Header.Get("Authorization"))[2])
	go func() {
		chain := v4.NewStreamSigner(key, "s3", "eu-west-1", seed)
		var err error
		for i := 0; i <= chunks && err == nil; i++ {
			if i == chunks {
				data = nil
			}
			signature, _ := chain.GetSignature(req.Context(), nil, data, at)
			if i == bad {
				signature[0]++
			}
			_, err = fmt.Fprintf(w, "%x;chunk-signature=%x\r\n%s\r\n", len(data), signature, data)
		}
		w.Close()
	}()
	resp, err := (&http.Client{Transport: s.Transport()}).Do(req)
	if err == nil {
		resp.Body.Close()
	}
	return resp, err
}

func TestABadChunkAbortsTheUpload(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	s3 := l.Origin("s3.example.com", nil)
	_, s, key := accessKeyLab(l)
	for i, c := range [][2]int{{2, 1}, {2, 2}, {40, 0}, {40, 30}, {40, 40}} {
		if resp, err := putSignedChunks(t, s, key, c[0], c[1]); err == nil && resp.StatusCode != http.StatusForbidden {
			t.Errorf("chunk %d of %d: %s", c[1], c[0], resp.Status)
		}
		l.Eventually("the refusal in the log", func() bool { return len(l.Flows(api.Event{Reason: api.ReasonBadSignature})) > i })
	}
	for _, got := range s3.Requests() {
		if got.Err == io.EOF || bytes.Contains(got.Body, []byte("\r\n0;")) {
			t.Errorf("an upload of %d bytes arrived whole", got.Size)
		}
	}
	if resp, err := putSignedChunks(t, s, key, 40, -1); err != nil || resp.StatusCode != http.StatusOK || s3.Last().Err != io.EOF || !signedBy(t, s3.Last(), realAccessKey, "s3") {
		t.Errorf("a sound upload: %v, %v", resp, err)
	}
}

// BenchmarkSignedChunkUpload reports how far 1 GiB raises the gateway's resident memory.
func BenchmarkSignedChunkUpload(b *testing.B) {
	const chunks = 1 << 30 / (64 << 10)
	l := lab.New(b)
	s3 := l.Origin("s3.example.com", nil)
	d, s, key := accessKeyLab(l)
	proc := fmt.Sprintf("/proc/%d/", d.Gateways()[0])
	mebibytes := func(field string) (n float64) {
		status, _ := os.ReadFile(proc + "status")
		_, rest, _ := strings.Cut(string(status), field)
		if _, err := fmt.Sscan(rest, &n); err != nil {
			b.Fatal(err)
		}
		return n / 1024
	}
	if err := os.WriteFile(proc+"clear_refs", []byte("5"), 0); err != nil { // resets the peak
		b.Fatal(err)
	}
	before := mebibytes("VmRSS:")
	b.SetBytes(1 << 30)
	for b.Loop() {
		if resp, err := putSignedChunks(b, s, key, chunks, -1); err != nil || resp.StatusCode != http.StatusOK || s3.Last().Size < 1<<30 {
			b.Fatal(resp, err)
		}
	}
	added := mebibytes("VmHWM:") - before
	if b.ReportMetric(added, "MiB-added"); added >= 32 {
		b.Errorf("the upload added %.0f MiB", added)
	}
}
