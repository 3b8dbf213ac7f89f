package broker

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"

	"golang.org/x/crypto/ssh"

	"github.com/weirproject/weir/pkg/internal/base/hclfile"
)

const (
	knownHostsPath = "/etc/ssh/ssh_known_hosts"
	// hostKeyFact is shared by a lineage's ssh credentials, as the file is.
	hostKeyFact = "ssh/host_key"
)

// SSH is a key with which Weir fetches and pushes for the guest. The guest has
// no key at all: Weir knows a sandbox by its address.
type SSH struct {
	*common
	User string
	// HostKeys are the only ones that the server may present.
	HostKeys []ssh.PublicKey
}

func decodeSSH(c *common, r *hclfile.Reader) Credential {
	r.Require("private_key", "host_keys")
	c.decodeSecret(r, "private_key")
	c.decodeSecret(r, "passphrase")
	s := &SSH{common: c, User: r.StringOr("user", "git")}
	r.Each("host_keys", func(line string) error {
		// A leading host name, as ssh-keyscan prints it, parses as an option.
		key, _, _, _, err := ssh.ParseAuthorizedKey([]byte(line))
		if _, certificate := key.(*ssh.Certificate); err != nil || certificate {
			return errors.New(`a host key is written "ssh-ed25519 AAAA…", as in the server's ssh_host_*_key.pub`)
		}
		s.HostKeys = append(s.HostKeys, key)
		return nil
	})
	return s
}

func (s *SSH) provide(ctx context.Context, h *Holding) error {
	_, err := s.signer(ctx, h)
	if _, err := h.recall("usable", "yes", err); err != nil {
		return err
	}
	l := h.wallet.lineage
	if l.facts[hostKeyFact] == "" {
		seed := make([]byte, ed25519.SeedSize)
		_, _ = rand.Read(seed) // it never fails
		l.facts[hostKeyFact], l.unsaved = hex.EncodeToString(seed), true
	}
	key, err := guestHostKey(l.facts[hostKeyFact])
	if err != nil {
		return err
	}
	h.files = append(h.files, File{Path: knownHostsPath, Mode: 0o644, Content: append([]byte("* "), ssh.MarshalAuthorizedKey(key.PublicKey())...)})
	return nil
}

// HostKey returns the key that Weir presents to this guest, which alone trusts it.
func (s *SSH) HostKey(h *Holding) (ssh.Signer, error) {
	l := h.wallet.lineage
	l.mu.Lock()
	defer l.mu.Unlock()
	return guestHostKey(l.facts[hostKeyFact])
}

func guestHostKey(seedHex string) (ssh.Signer, error) {
	seed, err := hex.DecodeString(seedHex)
	if err != nil || len(seed) != ed25519.SeedSize {
		return nil, errors.New("the sandbox's stored host key is damaged")
	}
	return ssh.NewSignerFromKey(ed25519.NewKeyFromSeed(seed))
}

// Signer returns the real key, as its source has it now. Its error is a refusal.
func (s *SSH) Signer(ctx context.Context, h *Holding) (ssh.Signer, error) {
	signer, err := s.signer(ctx, h)
	return signer, h.unavailable(err)
}

func (s *SSH) signer(ctx context.Context, h *Holding) (ssh.Signer, error) {
	text, err := h.read(ctx, "private_key")
	if err != nil {
		return nil, err
	}
	signer, err := ssh.ParsePrivateKey([]byte(text))
	if _, locked := errors.AsType[*ssh.PassphraseMissingError](err); locked {
		passphrase, unread := h.read(ctx, "passphrase")
		if unread != nil {
			return nil, fmt.Errorf("private_key is encrypted: %w", unread)
		}
		signer, err = ssh.ParsePrivateKeyWithPassphrase([]byte(text), []byte(passphrase))
	}
	if err != nil {
		return nil, errors.New("private_key is not a private key in OpenSSH or PEM form, or the passphrase is wrong")
	}
	return signer, nil
}
