package broker

import (
	"context"
	"fmt"
	"io/fs"
	"net/url"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/refusal"
	"github.com/weirproject/weir/pkg/internal/secrets/source"
	"github.com/weirproject/weir/pkg/internal/wire/sign"
)

// guestDir is where a guest finds the files of its credentials.
const guestDir = "/etc/weir/credentials/"

// File is a file for the guest, which its workload must be able to read.
type File struct {
	Path    string
	Content []byte
	Mode    fs.FileMode
}

// Holding is one credential in one sandbox's wallet.
type Holding struct {
	Credential
	common *common
	wallet *Wallet
	// watching marks the holding through which Watch reads, which is in no sandbox's wallet.
	watching bool

	// These are written only by provide.
	placeholders map[string]string // by field
	purposes     map[string]purpose
	env          []string
	files        []File
	guestKey     *sign.Key // what the guest signs with, where that is parsed
	issuer       string    // of its JWTs
}

// Placeholder returns what the guest holds in place of a field.
func (h *Holding) Placeholder(field string) string { return h.placeholders[field] }

// Secret returns the real value of a field, as its source has it now. Its
// error is a refusal.
func (h *Holding) Secret(ctx context.Context, field string) (string, error) {
	value, err := h.read(ctx, field)
	return value, h.unavailable(err)
}

func (h *Holding) read(ctx context.Context, field string) (string, error) {
	ref := h.common.secrets[field]
	if ref == nil {
		return "", fmt.Errorf("%s is not set", field)
	}
	raw, err := ref.Read(ctx)
	value := string(raw)
	h.hold(field, value)
	return value, err
}

// hold makes a real value known to inspection and scrubbing.
func (h *Holding) hold(field, value string) {
	h.wallet.broker.hold(valueID{h.Name(), field, h.watching}, value)
}

// unavailable turns a source's error into the refusal of a request.
func (h *Holding) unavailable(err error) error {
	if err == nil {
		return nil
	}
	return refusal.New(api.ReasonUpstream, "Weir cannot use credential %q just now: %v", h.Name(), err)
}

// issue returns the lineage's placeholder for a field, and has generate make
// it if there is none yet. Only provide may call it.
func (h *Holding) issue(field string, generate func() (string, error)) (string, error) {
	l, key := h.wallet.lineage, h.common.id()+"/"+field
	if l.placeholders[key] == "" {
		placeholder, err := l.draw(generate)
		if err != nil {
			return "", err
		}
		l.placeholders[key], l.unsaved = placeholder, true
	}
	h.placeholders[field] = l.placeholders[key]
	return l.placeholders[key], nil
}

// imitate issues a placeholder in the shape of the field's secret. A source
// that is down does not matter to a sandbox that already has one.
func (h *Holding) imitate(ctx context.Context, field string) (string, error) {
	value, err := h.read(ctx, field)
	return h.issue(field, func() (string, error) { return imitate(trimBlanks(value)), err })
}

// offer lets a field's placeholder be swapped for its secret.
func (h *Holding) offer(field string, p purpose) {
	if h.purposes == nil {
		h.purposes = map[string]purpose{}
	}
	h.purposes[field] = p
}

func (h *Holding) setenv(variable, value string) {
	if variable != "" && value != "" {
		h.env = append(h.env, variable+"="+value)
	}
}

// addFile gives the guest a file named after the credential, and returns its path.
func (h *Holding) addFile(extension, content string) string {
	path := guestDir + url.PathEscape(h.Name()) + extension
	h.files = append(h.files, File{Path: path, Content: []byte(content), Mode: 0o644})
	return path
}

func (h *Holding) minted() (list []*minted) {
	id := h.common.id()
	for _, m := range h.wallet.lineage.mintedNow() {
		if m.Credential == id {
			list = append(list, m)
		}
	}
	return list
}

// mint keeps a secret that a service made, and returns its placeholders.
func (h *Holding) mint(secrets ...string) ([]string, error) {
	if (&minted{Secrets: secrets}).size() > maxMintedSize {
		return nil, withheld(fmt.Errorf("it is larger than %d KiB", maxMintedSize>>10))
	}
	placeholders, err := h.wallet.lineage.mint(h.common, secrets...)
	if err != nil {
		return nil, refusal.New(api.ReasonUpstream, "Weir cannot store the credential that the service issued: %v", err)
	}
	return placeholders, nil
}

// fixed returns a value that is no secret, such as a client's id. It is
// stored, so that a sandbox outlives a restart while the source is down.
func (h *Holding) fixed(ctx context.Context, field string, ref *source.Ref) (string, error) {
	value, err := ref.Read(ctx)
	return h.recall(field, string(value), err)
}

// recall stores a value that could be had, or else returns the stored one.
func (h *Holding) recall(field, value string, err error) (string, error) {
	l, key := h.wallet.lineage, h.common.id()+"/"+field
	if stored, ok := l.facts[key]; err != nil && ok {
		return stored, nil
	} else if err == nil && stored != value {
		l.facts[key], l.unsaved = value, true
	}
	return value, err
}
