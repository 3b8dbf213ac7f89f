package broker

import (
	"context"
	"net/url"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weirproject/weir/pkg/api"
)

const (
	realClientSecret = "cl13nt+S3cr3tcl13ntS3cr3tcl13nt"
	realRefresh      = "1//r3fr3shR3fr3shr3fr3shR3fr3sh"
	tokenCall        = "POST https://login.test/token"
	refreshForm      = "grant_type=refresh_token&client_id=app&client_secret=$OAUTH_CLIENT_SECRET&refresh_token=$OAUTH_REFRESH_TOKEN"
	withRefresh      = `refresh_token = file("refresh")`
)

func oauthGuest(t testing.TB, more ...string) *guest {
	t.Helper()
	return newGuest(t, `credential "oauth2" "mail" {
		hosts         = ["mail.test"]
		token_url     = "https://login.test/token"
		client_id     = "app"
		client_secret = file("secret")
		`+strings.Join(more, "\n")+`
	}`, "secret", realClientSecret, "refresh", realRefresh)
}

func TestClientCredentials(t *testing.T) {
	g := oauthGuest(t, `scopes = ["read", "list"]`)
	p := g.env("OAUTH_CLIENT_SECRET")
	for guest, real := range map[string]string{p: realClientSecret, url.QueryEscape(p): url.QueryEscape(realClientSecret)} {
		s := g.send(g.request(tokenCall, "grant_type=client_credentials&scope=read", asForm, "Authorization: "+basic("app:"+guest)))
		same(t, "Basic", s.Header.Get("Authorization"), basic("app:"+real))
		access := jsonField(must(s.answer(200, `{"access_token":"`+mintedToken+`","expires_in":60}`)), "access_token")
		same(t, "the guest has the token", access == mintedToken, false)
		same(t, "the token sent", g.bearer("mail.test", access), mintedToken)
	}
	s := g.send(g.request(tokenCall, `{"grant_type":"client_credentials","scope":"list","client_secret":"`+p+`"}`, asJSON))
	same(t, "the secret in JSON", jsonField(s.body, "client_secret"), realClientSecret)

	auth := "Authorization: " + basic("app:"+p)
	for _, c := range []struct {
		line, body, header string
		reason             api.Reason
	}{
		{tokenCall, "grant_type=client_credentials&scope=read+admin", asForm, api.ReasonCredentialScope},
		{tokenCall, "grant_type=client_credentials", asForm, api.ReasonCredentialScope},
		{tokenCall + "?scope=admin", "grant_type=client_credentials&scope=read", asForm, api.ReasonCredentialScope},
		{tokenCall + "?scope=read", `{"grant_type":"client_credentials","scope":["admin"]}`, asJSON, api.ReasonCredentialScope},
		{tokenCall + "?scope=read&grant_type=client_credentials", "--x", "Content-Type: multipart/form-data; boundary=x", api.ReasonAmbiguous},
		{tokenCall, "grant_type=password&scope=read", asForm, api.ReasonCredentialScope},
		{"POST https://login.test/echo", "", asForm, api.ReasonCredentialScope},
		{"POST https://login.test:8443/token", "", asForm, api.ReasonCredentialScope},
		{"GET https://mail.test/", "", asForm, api.ReasonCredentialScope},
	} {
		g.refused(g.request(c.line, c.body, c.header, auth), c.reason, "")
	}
}

func TestARotatedRefreshTokenServesEverySandbox(t *testing.T) {
	store, key := &memory{}, WithKey([]byte("one key"))
	g := oauthGuest(t, withRefresh).on(NewBroker(store, key), "first")
	refresh := func(g *guest, next string) (presented string) {
		t.Helper()
		s := g.send(g.request(tokenCall, refreshForm, asForm))
		same(t, "Detached", s.use.Detached(), true)
		reply := must(s.answer(200, `{"access_token":"`+mintedToken+`","refresh_token":"`+next+`"}`))
		same(t, "the guest's refresh token", jsonField(reply, refreshToken), g.env("OAUTH_REFRESH_TOKEN"))
		return s.form(refreshToken)
	}
	same(t, "the first", refresh(g, "second-of-its-line"), realRefresh)
	same(t, "the second", refresh(g.on(g.broker, "second"), "third-of-its-line"), "second-of-its-line")
	same(t, "after a restart", refresh(g.on(NewBroker(store, key), "first"), "fourth-of-its-line"), "third-of-its-line")
	same(t, "stored in clear", strings.Contains(string(must(store.Get("rotation/oauth2/mail"))), "of-its-line"), false)
	g.on(NewBroker(store), "first").refused(g.request(tokenCall, refreshForm, asForm), api.ReasonUpstream, "another key")

	replaced := oauthGuest(t, `refresh_token = file("secret")`).on(NewBroker(store, key), "first")
	same(t, "once the operator has set another", refresh(replaced, "next-of-a-new-line"), realClientSecret)
}

func TestAGuestCannotPlantARefreshToken(t *testing.T) {
	g := oauthGuest(t, withRefresh, `foreign = "allow"`)
	const own = "grant_type=refresh_token&client_secret=$OAUTH_CLIENT_SECRET"
	for query, body := range map[string]string{"": own + "&refresh_token=theirs", "?refresh_token=theirs": own, "?refresh_token=both": refreshForm} {
		g.refused(g.request(tokenCall+query, body, asForm), api.ReasonForeignCredential, "only its own token")
	}
}

func TestOneRefreshAtATime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := oauthGuest(t, withRefresh)
		first, second := g.send(g.request(tokenCall, refreshForm, asForm)), make(chan sent, 1)

		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		r := g.request(tokenCall, refreshForm, asForm)
		wantRefusal(t, must(g.Claim(r)).Apply(ctx, r), api.ReasonUpstream, "deadline")

		go func() { second <- g.send(g.request(tokenCall, refreshForm, asForm)) }()
		synctest.Wait()
		same(t, "refreshes beside the first", len(second), 0)
		must(first.answer(200, `{"refresh_token":"second-of-its-line"}`))
		next := <-second
		same(t, "the next token presented", next.form(refreshToken), "second-of-its-line")
		next.use.Close() // without a reply
		g.send(g.request(tokenCall, refreshForm, asForm))
	})
}

func TestTheAuthorizedUserFile(t *testing.T) {
	g := oauthGuest(t, withRefresh, `file_env = "GOOGLE_APPLICATION_CREDENTIALS"`)
	file := g.Files()[0]
	same(t, "the path", file.Path, g.env("GOOGLE_APPLICATION_CREDENTIALS"))
	same(t, "its refresh token", jsonField(string(file.Content), refreshToken), g.env("OAUTH_REFRESH_TOKEN"))
}
