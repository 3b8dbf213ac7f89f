package httpproxy

import (
	"encoding/json"
	"encoding/xml"
	"net/http"
	"strings"
	"testing"
	"unicode"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/refusal"
	"github.com/weirproject/weir/pkg/internal/wire/request"
)

func requestOf(method, path string, headers ...string) *request.Request {
	r := &request.Request{Method: method, Path: path, Header: http.Header{}, Body: request.Bytes(nil)}
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ": ")
		r.Header.Set(name, value)
	}
	return r
}

const signedForS3 = "Authorization: AWS4-HMAC-SHA256 Credential=AKID/20260101/us-east-1/s3/aws4_request, Signature=0"

func TestSocketError(t *testing.T) {
	for reason, want := range map[api.Reason]struct {
		status int
		code   string
	}{api.ReasonBudget: {400, "insufficient_quota"}, api.ReasonSecret: {400, "secret"}, api.ReasonUpstream: {502, "upstream"}} {
		var got struct {
			Type   string
			Status int
			Error  struct{ Code, Message string }
		}
		event := socketError(refusal.New(reason, "no"), "f10w")
		if err := json.Unmarshal(event, &got); err != nil || got.Type != "error" || got.Status != want.status ||
			got.Error.Code != want.code || got.Error.Message != "Weir: no ("+string(reason)+", flow f10w)" {
			t.Errorf("%s: %s, %v", reason, event, err)
		}
	}
}

func TestScriptsGetTheProblemOnEveryURL(t *testing.T) {
	want := api.Problem{Type: "about:blank", Title: "Too Many Requests", Status: 429, Detail: "Weir: spent", Reason: api.ReasonBudget, Rule: "b", ID: "f10w"}
	for _, r := range []*request.Request{
		requestOf("GET", "/r.git/info/refs"),
		requestOf("POST", "/r.git/git-receive-pack", "Accept: "+pushResult),
		requestOf("POST", "/r.git/info/lfs/objects/batch", "Accept: application/vnd.git-lfs+json"),
		requestOf("GET", "/simple/six/", "Accept: text/html"),
		requestOf("GET", "/bucket/key", signedForS3),
		requestOf("POST", "/v1/messages"),
		requestOf("POST", "/v1/responses"),
		requestOf("POST", "/v1beta/models/m:generateContent"),
		requestOf("POST", "/model/m/converse"),
	} {
		r.Header.Set("User-Agent", "curl/8.0")
		a := newAnswer(&refusal.Error{Reason: api.ReasonBudget, Detail: "spent", Rule: "b"}, "f10w", r)
		var got api.Problem
		if err := json.Unmarshal(a.body, &got); err != nil || got != want || a.status != 429 || a.header.Get("Content-Type") != problemType {
			t.Errorf("%s: %d %v %s", r.Path, a.status, a.header, a.body)
		}
	}
}

func TestGuestTextStaysTextInAnswers(t *testing.T) {
	refused := refusal.New(api.ReasonRule, "a\r\nSet-Cookie: x\x1b[2J\x00\u202e\xff\"\\</Message>%s", strings.Repeat("é", 70_000))
	for _, r := range []*request.Request{
		requestOf("GET", "/r/info/refs", "User-Agent: git/2.39"),
		requestOf("POST", "/r/git-upload-pack", "User-Agent: git/2.39", "Accept: "+fetchResult),
		requestOf("GET", "/simple/six/", "User-Agent: pip/25", "Accept: text/html"),
		requestOf("GET", "/six.whl", "User-Agent: pip/25"),
		requestOf("GET", "/bucket/key", "User-Agent: Botocore/1", signedForS3),
	} {
		a := newAnswer(refused, "f10w", r)
		if a.header.Get("Weir-Flow") != "f10w" || !strings.Contains(a.header.Get("Proxy-Status"), `details="rule"`) {
			t.Errorf("%s: %v", r.Path, a.header)
		}
		shown := strings.TrimSuffix(string(a.body), "\n")
		switch kind := a.header.Get("Content-Type"); {
		case kind == "application/xml":
			var e struct{ Message string }
			if err := xml.Unmarshal(a.body, &e); err != nil {
				t.Fatal(err)
			}
			shown = e.Message
		case strings.HasPrefix(kind, problemType):
			shown = a.phrase + kind
		}
		if strings.ContainsFunc(shown, func(c rune) bool { return !unicode.IsPrint(c) }) || len(shown) > 4096 || !strings.Contains(shown, "(rule, flow f10w)") {
			t.Errorf("%s: %q", r.Path, shown)
		}
	}
}
