package broker

import (
	"bytes"
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/hclfile"
	"github.com/weirproject/weir/pkg/internal/base/refusal"
	"github.com/weirproject/weir/pkg/internal/wire/request"
	"github.com/weirproject/weir/pkg/internal/wire/sign"
)

// The parts of an access key, as attributes and as fields of a Holding.
const (
	accessKeyID     = "access_key_id"
	secretAccessKey = "secret_access_key"
	sessionToken    = "session_token"
)

// aws is an access key. The guest signs with placeholders, and Weir signs again.
type aws struct {
	*common
	source            *awsSource
	services, regions []string // nil for any
	prefix            string
}

func decodeAWS(c *common, r *hclfile.Reader) Credential {
	c.decodeHTTP(r)
	a := &aws{common: c, source: decodeAWSSource(c, r)}
	r.Each("services", func(s string) error { a.services = append(a.services, strings.ToLower(s)); return nil })
	r.Each("regions", func(s string) error { a.regions = append(a.regions, strings.ToLower(s)); return nil })
	variables := []string{"AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"}
	if r.Has(sessionToken) {
		variables = append(variables, "AWS_SESSION_TOKEN")
	}
	a.prefix = c.decodePrefix(r, variables...)
	return a
}

func (a *aws) provide(ctx context.Context, h *Holding) error {
	key, unread := a.source.key(ctx, h)
	shapes := map[string]func() string{
		accessKeyID:     func() string { return imitateKeyID(key.ID) },
		secretAccessKey: func() string { return imitate(key.Secret) },
	}
	// A token that comes from a role or the host's chain is added in flight.
	if a.secrets[sessionToken] != nil {
		shapes[sessionToken] = func() string { return imitate(key.Token) }
	}
	for _, field := range []string{accessKeyID, secretAccessKey, sessionToken} {
		if shapes[field] == nil {
			continue
		}
		placeholder, err := h.issue(field, func() (string, error) { return shapes[field](), unread })
		if err != nil {
			return err
		}
		h.setenv(a.prefix+"AWS_"+strings.ToUpper(field), placeholder)
	}
	if len(a.regions) > 0 {
		h.setenv(a.prefix+"AWS_REGION", a.regions[0])
		h.setenv(a.prefix+"AWS_DEFAULT_REGION", a.regions[0])
	}
	return nil
}

// imitateKeyID gives a short name, such as MinIO allows, the shape of AWS's own.
func imitateKeyID(id string) string {
	if len(id) < minKeyID {
		return "AKIA" + fill(16, "", base32)
	}
	return imitate(id)
}

func awsSlot(a *sign.AWS) slot {
	if a.Presigned {
		return slot{inQuery, "X-Amz-Credential"}
	}
	return authorization
}

// keys returns the placeholder key with this id, and the real one if it was minted.
func (a *aws) keys(h *Holding, id string) (guest sign.AWSKey, real *sign.AWSKey, ok bool) {
	if id == h.Placeholder(accessKeyID) {
		return sign.AWSKey{ID: id, Secret: h.Placeholder(secretAccessKey), Token: h.Placeholder(sessionToken)}, nil, true
	}
	for _, m := range h.minted() {
		if p, s := m.Placeholders, m.Secrets; len(p) == 3 && p[0] == id {
			return sign.AWSKey{ID: id, Secret: p[1], Token: p[2]}, &sign.AWSKey{ID: s[0], Secret: s[1], Token: s[2]}, true
		}
	}
	return guest, nil, false
}

func (a *aws) claim(u *Use, h *Holding, r *request.Request) error {
	signed := u.aws
	if signed == nil {
		return a.refusePostPolicy(h, r)
	}
	guest, real, ok := a.keys(h, signed.KeyID)
	if !ok {
		return nil
	}
	if err := u.admit(h, forHosts); err != nil {
		return err
	}
	if u.awsErr != nil {
		return badSignature(h, u.awsErr)
	}
	u.settle(awsSlot(signed))
	switch {
	case a.services != nil && !slices.Contains(a.services, strings.ToLower(signed.Service)):
		return outOfScope("credential %q is only for the services %s", a.name, strings.Join(a.services, ", "))
	case a.regions != nil && !subset(signed.Regions, a.regions):
		return outOfScope("credential %q is only for the regions %s", a.name, strings.Join(a.regions, ", "))
	case signed.Token != guest.Token:
		return badSignature(h, errors.New("the session token is not the one that goes with the access key"))
	}
	call := &awsCall{use: u, holding: h, source: a.source, signed: signed, guest: guest, real: real}
	if err := call.claim(r); err != nil {
		return err
	}
	if maySpeakSTS(signed, r) && !mintsAtAWS(signed, r) {
		u.keeps, u.replies = true, append(u.replies, call.keepSession)
	}
	return nil
}

// maySpeakSTS does not go by the scope alone: S3's imitators serve STS at their
// root, and not all of them mind which service a signature names.
func maySpeakSTS(signed *sign.AWS, r *request.Request) bool {
	if strings.EqualFold(signed.Service, "sts") {
		return true
	}
	if !signed.S3() || strings.Trim(r.Path, "/") != "" {
		return false
	}
	return mediaType(r.Header) == formType && r.Method == http.MethodPost || sign.ParseParams(r.Query).Has("Action")
}

// refusePostPolicy names the one scheme whose signature is in the body.
func (a *aws) refusePostPolicy(h *Holding, r *request.Request) error {
	if !a.hosts.Match(r.Host) || mediaType(r.Header) != "multipart/form-data" {
		return nil
	}
	head, _, _ := r.Body.Peek(32 << 10) // S3 takes 20 KB of fields before the file
	if bytes.Contains(head, []byte("\r\n\r\n"+h.Placeholder(accessKeyID))) {
		return badSignature(h, sign.Unsupported("an upload with a POST policy"))
	}
	return nil
}

// badSignature is the refusal of a guest's signature, for any type.
func badSignature(h *Holding, err error) error {
	if refusal.As(err) != nil {
		return err
	}
	if errors.Is(err, sign.ErrChunkTooLarge) {
		return refusal.New(api.ReasonTooLarge, "%v", err)
	}
	return refusal.New(api.ReasonBadSignature, "credential %q: %v", h.Name(), err)
}
