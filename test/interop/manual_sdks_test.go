//go:build interop

package interop

import (
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/test/internal/lab"
)

// manualBlock returns the first block of rules on a page that has the text.
func manualBlock(t *testing.T, page, text string) string {
	t.Helper()
	all, err := os.ReadFile("../../docs/" + page)
	for _, block := range strings.Split(string(all), "```hcl\n")[1:] {
		if block, _, _ = strings.Cut(block, "```"); strings.Contains(block, text) {
			return block
		}
	}
	t.Fatalf("%s has no %q: %v", page, text, err)
	return ""
}

func TestTheManualsStripeRules(t *testing.T) {
	const host = "api.stripe.com"
	l := clientLab(t, host)
	l.Origin(host, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, `{"id":"done"}`) }))
	l.Rules(strings.Replace(manualBlock(t, "live-policy.md", `"large-charge"`), `"billing"`, `"asks"`, 1) + manualBlock(t, "live-policy.md", `budget "money"`))
	d := l.Serve()
	call := func(s *lab.Sandbox, call string) *lab.Process {
		return l.Start(s.Command(lab.Need(t, clientPython), "-c", `import os, stripe
stripe.enable_telemetry, stripe.ca_bundle_path = False, os.environ["SSL_CERT_FILE"]
print(stripe.StripeClient("made-up").v1.`+call+`.id)`))
	}
	asks, budget := d.Create("--policy", "asks", "--mount", clientsDir+":"+clientsDir), d.Create("--policy", "assistant", "--mount", clientsDir+":"+clientsDir)
	for _, s := range []*lab.Sandbox{asks, budget} {
		call(s, `customers.create({"name": "A"})`).Wait().Has("done").OK()
		call(s, `payment_intents.create({"amount": 100, "currency": "eur", "expand": ["customer"]})`).Wait().Has("done").OK()
	}
	call(budget, `payment_intents.create({"amount": 900000, "currency": "eur"})`).Wait().Fails("budget")
	for path, text := range map[string]string{
		"/v1/checkout/sessions": `checkout.sessions.create({"mode": "payment", "line_items": [{"price": "price_1", "quantity": 900}]})`,
		"/v1/subscriptions":     `subscriptions.create({"customer": "cus_1", "items": [{"price": "price_1"}]})`,
	} {
		p := call(asks, text)
		l.Weir("approval", "approve", l.WaitFlow(api.Event{Verdict: api.VerdictHold, Path: path}).ID).OK()
		p.Wait().Has("done").OK()
	}
}

func TestTheManualsBucket(t *testing.T) {
	const host = "reports.s3.eu-west-1.amazonaws.com"
	l := credentialLab(t, "secret", s3Secret, "")
	// The host's own key stands in for its chain and the role.
	credential, _, _ := strings.Cut(manualBlock(t, "credentials.md", `"aws" "reports"`), "host_chain")
	l.Rules(fmt.Sprintf("%s access_key_id = %q\n secret_access_key = file(\"secret\")\n}\npolicy \"p\" {\n use = [\"s3\"]\n credentials = [\"reports\"]\n}", credential, s3ID))
	bucket := l.Origin(host, http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { _, _ = io.Copy(io.Discard, r.Body) }))
	credentialSandbox(l, l.Serve(), "--env", "AWS_EC2_METADATA_DISABLED=true").
		Exec(`$PYTHON -c 'import boto3; boto3.client("s3").put_object(Bucket="reports", Key="q1.csv", Body=b"a,b")'`).OK()
	if got := bucket.Last(); !strings.Contains(got.Header.Get("Authorization"), s3ID) {
		t.Errorf("the bucket got %+v", got)
	}
}

func TestTheManualsServiceAccount(t *testing.T) {
	l := credentialLab(t, "unused", s3Secret, "")
	key := l.Do(l.Internet.Command(lab.Need(t, "openssl"), "genrsa", "2048")).OK()
	account := l.Write("account.json", fmt.Sprintf(`{"type": "service_account", "project_id": "p", "client_email": "robot@example.com", "private_key": %q}`, key+"\n"))
	credential, _, _ := strings.Cut(manualBlock(t, "credentials.md", `"jwt" "google"`), "\n\n")
	l.Rules(strings.Replace(credential, "/etc/weir/account.json", account, 1) +
		"\npolicy \"p\" {\n credentials = [\"google\"]\n allow \"google\" { hosts = [\"storage.googleapis.com\", \"oauth2.googleapis.com\"] }\n}")
	l.Origin("oauth2.googleapis.com", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		claims, _ := base64.RawURLEncoding.DecodeString(strings.Split(r.FormValue("assertion")+".", ".")[1])
		if !strings.Contains(string(claims), `"scope":"https://www.googleapis.com/auth/devstorage.read_only"`) {
			t.Errorf("Google was asked for %s", claims)
		}
		githubReply(w, "application/json", node{"access_token": clientKey, "expires_in": 3600})
	}))
	l.Origin("storage.googleapis.com", demandKey(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		githubReply(w, "application/json", node{"items": []node{{"name": "q1.csv"}}})
	})))
	credentialSandbox(l, l.Serve(), "--env", "NO_GCE_CHECK=true").
		Exec(`$PYTHON -c 'from google.cloud import storage; print([blob.name for blob in storage.Client().list_blobs("reports")])'`).Has("q1.csv").OK()
}
