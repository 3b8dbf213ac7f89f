package broker

import (
	"bytes"
	"cmp"
	"encoding/hex"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/wire/request"
	"github.com/weirproject/weir/pkg/internal/wire/sign"
)

var (
	realAWS    = sdk.Credentials{AccessKeyID: "AKIA" + "R3ALR3ALR3ALR3AL", SecretAccessKey: "r3al/S3cr3t+r3alS3cr3tr3alS3cr3tr3alS3cr"}
	sessionAWS = sdk.Credentials{AccessKeyID: "ASIA" + "T3MPT3MPT3MPT3MP", SecretAccessKey: "t3mp/S3cr3t+t3mpS3cr3tt3mpS3cr3tt3mpS3cr", SessionToken: "IQoJ" + strings.Repeat("t0k/3n+A", 20)}
	stsReply   = fmt.Sprintf(`<AssumeRoleResponse><AssumeRoleResult><Credentials><AccessKeyId>%s</AccessKeyId>
		<SecretAccessKey>%s</SecretAccessKey><SessionToken>%s</SessionToken><Expiration>2999-01-01T00:00:00Z</Expiration>
		</Credentials></AssumeRoleResult></AssumeRoleResponse>`, sessionAWS.AccessKeyID, sessionAWS.SecretAccessKey, sessionAWS.SessionToken)
)

const configuredKey = "access_key_id = file(\"id\")\nsecret_access_key = file(\"secret\")"

func awsGuest(t testing.TB, lines ...string) *guest {
	t.Helper()
	return newGuest(t, "credential \"aws\" \"cloud\" {\nhosts = [\"**.aws.test\"]\n"+strings.Join(lines, "\n")+"\n}",
		"id", realAWS.AccessKeyID, "secret", realAWS.SecretAccessKey, "token", sessionAWS.SessionToken)
}

func (g *guest) awsKey() sdk.Credentials {
	return sdk.Credentials{AccessKeyID: g.env("AWS_ACCESS_KEY_ID"), SecretAccessKey: g.env("AWS_SECRET_ACCESS_KEY"), SessionToken: g.env("AWS_SESSION_TOKEN")}
}

// An awsRequest is signed by AWS's own SDK, so that what Weir makes of one
// signed with placeholders can be compared with one signed with the real key.
type awsRequest struct {
	service, method, target, body string
	region, payload               string
	header                        http.Header
	presigned                     bool
	at                            time.Time
}

func (a *awsRequest) signed(key sdk.Credentials) *request.Request {
	if a.at.IsZero() {
		a.at = time.Now()
	}
	req := must(http.NewRequest(a.method, "https://"+a.service+".aws.test"+a.target, nil))
	for name, values := range a.header {
		req.Header[name] = values
	}
	signer := v4.NewSigner(func(o *v4.SignerOptions) { o.DisableURIPathEscaping = a.service == "s3" })
	payload, region := cmp.Or(a.payload, sha256Hex([]byte(a.body))), cmp.Or(a.region, "eu-west-1")
	if a.presigned {
		target, _, err := signer.PresignHTTP(req.Context(), key, req, payload, a.service, region, a.at)
		req.URL = must(url.Parse(must(target, err)))
		return fromHTTP(req, a.body)
	}
	if a.service == "s3" {
		req.Header.Set("X-Amz-Content-Sha256", payload)
	}
	must(0, signer.SignHTTP(req.Context(), key, req, payload, a.service, region, a.at))
	if !sign.IsChunked(payload) {
		return fromHTTP(req, a.body)
	}
	_, seed, _ := strings.Cut(req.Header.Get("Authorization"), "Signature=")
	chain, rest := v4.NewStreamSigner(key, "s3", region, must(hex.DecodeString(seed))), a.body
	var framed strings.Builder
	for size := 1; size > 0; rest = rest[size:] {
		size = min(len(rest), 64<<10)
		fmt.Fprintf(&framed, "%x;chunk-signature=%x\r\n%s\r\n", size, must(chain.GetSignature(req.Context(), nil, []byte(rest[:size]), a.at)), rest[:size])
	}
	return fromHTTP(req, framed.String())
}

func (a *awsRequest) wantSigned(t *testing.T, got sent, key sdk.Credentials) {
	t.Helper()
	want := a.signed(key)
	same(t, "the header", fmt.Sprint(got.Header), fmt.Sprint(want.Header))
	same(t, "the query", must(url.ParseQuery(got.Query)).Encode(), must(url.ParseQuery(want.Query)).Encode())
	same(t, "the body's hash", sha256Hex([]byte(got.body)), sha256Hex(must(io.ReadAll(want.Body.Reader()))))
	same(t, "its length", got.Body.Len(), int64(len(got.body)))
}

func chunkedUpload(size int) *awsRequest {
	return &awsRequest{
		service: "s3", method: "PUT", target: "/b/k", body: strings.Repeat("a", size), payload: "STREAMING-AWS4-HMAC-SHA256-PAYLOAD",
		header: http.Header{"X-Amz-Decoded-Content-Length": {strconv.Itoa(size)}},
	}
}

var large = strings.Repeat("b", request.WholeLimit+100)

func TestAWSRequestsAreSignedAsTheSDKWould(t *testing.T) {
	withToken := realAWS
	withToken.SessionToken = sessionAWS.SessionToken
	plain, temporary := awsGuest(t, configuredKey), awsGuest(t, configuredKey, `session_token = file("token")`)
	for name, a := range map[string]*awsRequest{
		"S3 path":      {service: "s3", method: "GET", target: "/b//a%20b/%C3%A9?prefix=a%2Fb&acl="},
		"other path":   {service: "lambda", method: "POST", target: "/functions/arn%3Aaws/invocations", body: "{}"},
		"hashed":       {service: "s3", method: "PUT", target: "/b/k", body: "data"},
		"hashed large": {service: "s3", method: "PUT", target: "/b/k", body: large},
		"spooled":      {service: "lambda", method: "POST", target: "/code", body: large},
		"unsigned":     {service: "s3", method: "PUT", target: "/b/k", body: "data", payload: sign.UnsignedPayload},
		"presigned":    {service: "s3", method: "PUT", target: "/b/k?X-Amz-Expires=300", body: "data", payload: sign.UnsignedPayload, presigned: true},
		"chunks":       chunkedUpload(200_000),
		"no chunks":    chunkedUpload(0),
	} {
		t.Run(name, func(t *testing.T) {
			for g, real := range map[*guest]sdk.Credentials{plain: realAWS, temporary: withToken} {
				g = g.on(g.broker, "first")
				g.t = t
				a.wantSigned(t, g.send(a.signed(g.awsKey())), real)
				wrong := g.awsKey()
				wrong.SecretAccessKey = realAWS.SecretAccessKey
				g.refused(a.signed(wrong), api.ReasonBadSignature, "does not match")
			}
		})
	}
	same(t, "bytes left in the spool", plain.broker.spooled.Load(), 0)
}

func TestATamperedBodyNeverLeavesWhole(t *testing.T) {
	g := awsGuest(t, configuredKey)
	for _, a := range []*awsRequest{
		{service: "s3", method: "PUT", target: "/b/k", body: "bbb"}, {service: "s3", method: "PUT", target: "/b/k", body: large},
		{service: "sqs", method: "POST", target: "/", body: "bbb"}, {service: "sqs", method: "POST", target: "/", body: large},
		chunkedUpload(200_000),
	} {
		r := a.signed(g.awsKey())
		body := must(io.ReadAll(r.Body.Reader()))
		body[len(body)*3/4] = 'X'
		r.Body = request.Stream(bytes.NewReader(body), int64(len(body)))
		s, err := g.try(r)
		wantRefusal(t, err, api.ReasonBadSignature, "")
		if len(s.body) >= len(a.body) {
			t.Errorf("%d of %d bytes left", len(s.body), len(a.body))
		}
	}
}

func TestAWSRefusals(t *testing.T) {
	g := awsGuest(t, configuredKey, `services = ["s3", "iam", "lambda"]`, `regions = ["eu-west-1"]`)
	same(t, "AWS_REGION", g.env("AWS_REGION"), "eu-west-1")
	key := g.awsKey()
	get := func(edit func(*request.Request)) *request.Request {
		r := (&awsRequest{service: "s3", method: "GET", target: "/b/k"}).signed(key)
		edit(r)
		return r
	}
	huge := (&awsRequest{service: "lambda", method: "POST", target: "/"}).signed(key)
	huge.Body = request.Stream(strings.NewReader(""), MaxSpool+1)
	presigned := func(method string, key sdk.Credentials, at time.Time) *request.Request {
		return (&awsRequest{service: "s3", method: method, target: "/b/k?X-Amz-Expires=60", payload: sign.UnsignedPayload, presigned: true, at: at}).signed(key)
	}
	other := g.on(g.broker, "second").awsKey()
	for _, c := range []struct {
		r      *request.Request
		reason api.Reason
		detail string
	}{
		{(&awsRequest{service: "ec2", method: "GET", target: "/"}).signed(key), api.ReasonCredentialScope, "services"},
		{(&awsRequest{service: "s3", method: "GET", target: "/", region: "us-east-1"}).signed(key), api.ReasonCredentialScope, "regions"},
		{(&awsRequest{service: "iam", method: "POST", target: "/", body: "Action=CreateAccessKey"}).signed(key), api.ReasonCredentialScope, "new credential"},
		{(&awsRequest{service: "s3", method: "GET", target: "/b?session"}).signed(key), api.ReasonCredentialScope, "new credential"},
		{(&awsRequest{service: "s3", method: "GET", target: "/"}).signed(other), api.ReasonCredentialScope, "not this sandbox's"},
		{(&awsRequest{service: "s3", method: "GET", target: "/"}).signed(sessionAWS), api.ReasonForeignCredential, ""},
		{presigned("GET", other, time.Now()), api.ReasonCredentialScope, "not this sandbox's"},
		{presigned("PUT", sessionAWS, time.Now()), api.ReasonForeignCredential, "the URL"},
		{presigned("GET", key, time.Now().Add(-time.Hour)), api.ReasonBadSignature, "expired"},
		{get(func(r *request.Request) { r.Host = "else.test" }), api.ReasonCredentialScope, "goes only to"},
		{get(func(r *request.Request) { r.Path = "/b/other" }), api.ReasonBadSignature, "does not match"},
		{get(func(r *request.Request) { r.Header.Set("X-Amz-Security-Token", "x") }), api.ReasonBadSignature, "session token"},
		{get(func(r *request.Request) {
			r.Header.Set("X-Amz-Content-Sha256", "STREAMING-AWS4-HMAC-SHA256-EVENTS")
		}), api.ReasonBadSignature, "event stream"},
		{g.request("GET https://s3.aws.test/", "", "Authorization: AWS $AWS_ACCESS_KEY_ID:c2ln"), api.ReasonBadSignature, "Signature Version 2"},
		{g.request("GET https://s3.aws.test/?AWSAccessKeyId=$AWS_ACCESS_KEY_ID", ""), api.ReasonBadSignature, "Signature Version 2"},
		{g.request("POST https://s3.aws.test/b", "--x\r\n\r\n$AWS_ACCESS_KEY_ID/", "Content-Type: multipart/form-data"), api.ReasonBadSignature, "POST policy"},
		{g.request("GET https://s3.aws.test/", "", "Authorization: Bearer $AWS_SECRET_ACCESS_KEY"), api.ReasonCredentialScope, "sign or log in"},
		{huge, api.ReasonTooLarge, "256 MiB"},
	} {
		g.refused(c.r, c.reason, c.detail)
	}
	download := g.send(presigned("GET", sessionAWS, time.Now()))
	same(t, "somebody's presigned download is expected", download.use.Expected([]byte(sessionAWS.AccessKeyID)), true)
}

func TestTheSpoolIsBoundedAcrossRequests(t *testing.T) {
	g := awsGuest(t, configuredKey)
	g.broker.spooled.Store(maxSpooled - 1000)
	g.refused((&awsRequest{service: "sqs", method: "POST", target: "/", body: large}).signed(g.awsKey()), api.ReasonTooLarge, "in all")
}

func TestARealSignatureIsFreshShortLivedAndHidden(t *testing.T) {
	g := awsGuest(t, configuredKey)
	a := &awsRequest{service: "s3", method: "GET", target: "/b/k?X-Amz-Expires=86400", payload: sign.UnsignedPayload, presigned: true, at: time.Now().Add(-time.Hour)}
	s := g.send(a.signed(g.awsKey()))
	left := must(sign.ParseAWS(s.Request))
	if left.Expires != maxPresigned || left.Time.Sub(a.at) < 59*time.Minute {
		t.Errorf("it left as %s", s.Query)
	}
	reply := must(s.answer(403, "<SignatureProvided>"+left.Signature+"</SignatureProvided><CanonicalRequestBytes>47 45</CanonicalRequestBytes>"))
	if strings.Contains(reply, left.Signature) || strings.Contains(reply, "47 45") {
		t.Error(reply)
	}
}

func TestSTSSessionsStayInWeir(t *testing.T) {
	for _, service := range []string{"sts", "s3"} {
		g := awsGuest(t, configuredKey)
		call := &awsRequest{service: service, method: "POST", target: "/", body: "Action=AssumeRole", header: http.Header{"Content-Type": {formType}}}
		reply := must(g.send(call.signed(g.awsKey())).answer(200, stsReply))
		m := regexp.MustCompile(`(?s)KeyId>(ASIAPLACEHOLDER\w+)<.*AccessKey>(PLACEHOLDER\w+)<.*Token>(PLACEHOLDER\w+)<`).FindStringSubmatch(reply)
		if m == nil {
			t.Fatalf("%s: the guest got %s", service, reply)
		}
		a := &awsRequest{service: "s3", method: "GET", target: "/b/k"}
		a.wantSigned(t, g.send(a.signed(sdk.Credentials{AccessKeyID: m[1], SecretAccessKey: m[2], SessionToken: m[3]})), sessionAWS)
	}
}

func TestATokenMintedWithAnAWSKey(t *testing.T) {
	g := awsGuest(t, configuredKey, "mint {\npaths = [\"/v1/authorization-token\"]\nfields = [\"authorizationToken\"]\n}")
	call := &awsRequest{service: "codeartifact", method: "POST", target: "/v1/authorization-token"}
	reply := must(g.send(call.signed(g.awsKey())).answer(200, `{"authorizationToken":"`+mintedToken+`"}`))
	same(t, "the token sent", g.bearer("npm.aws.test", jsonField(reply, "authorizationToken")), mintedToken)
}

func TestTheHostsChainAndARole(t *testing.T) {
	var asked []string
	sts := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		asked = append(asked, r.Header.Get("Authorization")+r.FormValue("RoleArn"))
		if r.FormValue("RoleArn") == "arn:aws:iam::1:role/denied" {
			http.Error(w, "<ErrorResponse><Error><Code>AccessDenied</Code><Message>"+realAWS.AccessKeyID+"</Message></Error></ErrorResponse>", http.StatusForbidden)
		} else {
			_, _ = io.WriteString(w, stsReply)
		}
	}))
	defer sts.Close()
	for name, value := range map[string]string{
		"AWS_ACCESS_KEY_ID": realAWS.AccessKeyID, "AWS_SECRET_ACCESS_KEY": realAWS.SecretAccessKey, "AWS_SESSION_TOKEN": "", "AWS_PROFILE": "",
		"AWS_EC2_METADATA_DISABLED": "true", "AWS_CONFIG_FILE": os.DevNull, "AWS_SHARED_CREDENTIALS_FILE": os.DevNull,
	} {
		t.Setenv(name, value)
	}
	role := func(name string) string {
		return fmt.Sprintf("assume_role {\nrole_arn = \"arn:aws:iam::1:role/%s\"\nendpoint = %q\n}", name, sts.URL)
	}
	for source, real := range map[string]sdk.Credentials{
		"host_chain = true": realAWS, "host_chain = true\n" + role("agent"): sessionAWS, configuredKey + "\n" + role("agent"): sessionAWS,
	} {
		g, a := awsGuest(t, source), &awsRequest{service: "s3", method: "GET", target: "/b/k"}
		a.wantSigned(t, g.send(a.signed(g.awsKey())), real)
		same(t, "held", g.broker.holdsSecret(real.SecretAccessKey) && g.broker.holdsSecret(realAWS.SecretAccessKey), true)
	}
	if len(asked) != 2 || !strings.Contains(asked[0], realAWS.AccessKeyID) || !strings.HasSuffix(asked[0], "role/agent") {
		t.Errorf("STS was asked %q", asked)
	}
	denied := must(decode(t, "credential \"aws\" \"c\" {\nhosts = [\"a.test\"]\nhost_chain = true\n"+role("denied")+"\n}"))
	if _, err := NewBroker(nil).Wallet(t.Context(), "first", denied); err == nil || !strings.HasSuffix(err.Error(), `answered "AccessDenied"`) {
		t.Error(err)
	}
}
