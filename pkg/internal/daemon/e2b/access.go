package e2b

import (
	"context"
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"net/http"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/client"
)

// Inside a sandbox the SDKs send no API key, only the access token that they were
// given. That token is the API key, encrypted for one sandbox and one use. So nothing
// is stored, each call has the key's rights and name, and the token ends with the key.

// use is what an access token is for. It is also the header that carries it.
type use string

const (
	// useAll is for commands, files and ports.
	useAll   use = "X-Access-Token"
	usePorts use = "E2b-Traffic-Access-Token"
)

func (s *server) useKey(secret []byte) error {
	keys, err := hkdf.Key(sha256.New, secret, nil, "e2b access tokens 1", 64)
	if err != nil {
		return err
	}
	block, err := aes.NewCipher(keys[:32])
	if err == nil {
		s.nonceKey = keys[32:]
		s.sealer, err = cipher.NewGCM(block)
	}
	return err
}

// seal gives the same token each time, as E2B does. The nonce repeats only if all of the input does.
func (s *server) seal(apiKey, id string, u use) string {
	bound := []byte(string(u) + " " + id + " ")
	mac := hmac.New(sha256.New, s.nonceKey)
	mac.Write(append(bound, apiKey...))
	nonce := mac.Sum(nil)[:s.sealer.NonceSize()]
	return base64.RawURLEncoding.EncodeToString(s.sealer.Seal(nonce, nonce, []byte(apiKey), bound))
}

// unseal returns "" unless the request has that kind of token, for that sandbox.
func (s *server) unseal(r *http.Request, id string, u use) (apiKey string) {
	raw, err := base64.RawURLEncoding.DecodeString(r.Header.Get(string(u)))
	size := s.sealer.NonceSize()
	if err != nil || len(raw) < size {
		return ""
	}
	plain, _ := s.sealer.Open(nil, raw[:size], raw[size:], []byte(string(u)+" "+id+" "))
	return string(plain)
}

// guest is one running sandbox, as the holder of its access token may use it.
type guest struct {
	*client.Client
	id string
	// user is empty for the sandbox's own.
	user string
}

type guestKey struct{}

func guestOf(ctx context.Context) *guest { return ctx.Value(guestKey{}).(*guest) }

// enter checks a request's access token, and resumes its sandbox if that was asked for at its creation.
func (s *server) enter(r *http.Request, id string, port uint16) (*guest, error) {
	apiKey := s.unseal(r, id, useAll)
	if apiKey == "" && port != agentPort {
		apiKey = s.unseal(r, id, usePorts)
	}
	switch {
	case apiKey != "":
	case port != agentPort:
		return nil, failure(http.StatusUnauthorized, "a sandbox's ports need its traffic access token, in the header %s", usePorts)
	case r.URL.Query().Has("signature"):
		return nil, errSignedURL
	default:
		return nil, failure(http.StatusUnauthorized, "this needs the sandbox's access token, in the header %s", useAll)
	}
	g := &guest{Client: s.connect(apiKey), id: id}
	if g.user, _, _ = r.BasicAuth(); r.URL.Query().Has("username") {
		g.user = r.URL.Query().Get("username")
	}
	if g.user == "user" { // the name of E2B's default user
		g.user = ""
	}
	sb, err := find(r.Context(), g.Client, id)
	if err == nil && sb.paused() && sb.made.AutoResume {
		err = resume(r.Context(), g.Client, sb, sb.made.Timeout)
	} else {
		err = whyStopped(id, sb, err)
	}
	if err != nil {
		g.Close()
		return nil, err
	}
	return g, nil
}

var errSignedURL = unsupported("signed URLs; read and write files through the SDK")

// whyStopped takes what find returned, and is nil for a sandbox that runs.
func whyStopped(id string, sb sandbox, err error) error {
	switch {
	case hasStatus(err, http.StatusNotFound):
		return notRunning(id, "it has ended")
	case err == nil && sb.paused():
		return notRunning(id, "it is paused, and connecting to it resumes it")
	}
	return err
}

// explain blames the sandbox's end or its pause for an error, if that is the cause.
func (g *guest) explain(ctx context.Context, err error) error {
	known, answered := errors.AsType[*api.Error](err)
	if err == nil || ctx.Err() != nil || answered && (known.Code != "" || known.Status == http.StatusBadRequest) {
		return err
	}
	sb, failed := find(ctx, g.Client, g.id)
	if stopped := whyStopped(g.id, sb, failed); hasStatus(stopped, http.StatusBadGateway) || hasStatus(stopped, http.StatusUnauthorized) {
		return stopped
	}
	return err
}
