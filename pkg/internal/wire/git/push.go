package git

import (
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/weirproject/weir/pkg/internal/base/memory"
	"github.com/weirproject/weir/pkg/internal/base/refusal"
)

const (
	// MaxCommandBytes bounds the commands of one push: some 30,000 refs.
	MaxCommandBytes = 4 << 20
	// maxPacket is the longest pkt-line, its four digits included.
	maxPacket = 65520
	// maxCapabilities is many times as many as git knows.
	maxCapabilities = 256
)

var (
	errTooLarge = fmt.Errorf("the push's commands are longer than %d bytes", MaxCommandBytes)
	errPacket   = errors.New("the push has a malformed pkt-line")
	errCommand  = errors.New("the push has a malformed command")
)

// Commands is the opening of a push, up to and including its first flush.
type Commands struct {
	// Raw is every byte that was read.
	Raw []byte
	// Capabilities are those that the client chose.
	Capabilities []string
}

// ReadCommands reads a push's commands into Refs and Deletes, and not a byte
// more. Whatever git itself would not write is an error. What it keeps stays
// counted against the lease.
func (f *Facts) ReadCommands(r io.Reader, lease *memory.Lease) (*Commands, error) {
	var (
		c             Commands
		certificate   strings.Builder
		inCertificate bool
		lines         []string
	)
	for {
		packet, flush, err := c.readPacket(r, lease)
		if err != nil {
			return nil, err
		}
		if flush {
			break
		}
		if inCertificate {
			if inCertificate = packet != "push-cert-end\n"; inCertificate {
				certificate.WriteString(packet)
			}
			continue
		}
		line, capabilities, _ := strings.Cut(strings.TrimSuffix(packet, "\n"), "\x00")
		if c.Capabilities = append(c.Capabilities, strings.Fields(capabilities)...); len(c.Capabilities) > maxCapabilities {
			return nil, errCommand
		}
		if id, ok := strings.CutPrefix(line, "shallow "); ok && isObjectID(id) {
			continue
		}
		if inCertificate = line == "push-cert"; !inCertificate {
			lines = append(lines, line)
		}
	}
	if certificate.Len() > 0 || inCertificate {
		signed, ok := certifiedCommands(certificate.String())
		if !ok || inCertificate {
			return nil, errCommand
		}
		lines = append(lines, signed...)
	}

	var refs, deletes []string
	for _, line := range lines {
		parts := strings.SplitN(line, " ", 3)
		if len(parts) != 3 || !isObjectID(parts[0]) || !isObjectID(parts[1]) || !isRef(parts[2]) {
			return nil, errCommand
		}
		refs = append(refs, parts[2])
		if strings.Trim(parts[1], "0") == "" {
			deletes = append(deletes, parts[2])
		}
	}
	f.Refs, f.Deletes, f.Pending = refs, deletes, false
	return &c, nil
}

func (c *Commands) readPacket(r io.Reader, lease *memory.Lease) (packet string, flush bool, err error) {
	var digits [4]byte
	if _, err := io.ReadFull(r, digits[:]); err != nil {
		return "", false, err
	}
	c.Raw = append(c.Raw, digits[:]...)
	n, err := strconv.ParseUint(string(digits[:]), 16, 16)
	switch {
	case err == nil && n == 0:
		return "", true, nil
	case err != nil || n <= 4 || n > maxPacket:
		return "", false, errPacket
	case len(c.Raw)+int(n) > MaxCommandBytes:
		return "", false, errTooLarge
	}
	// A packet is kept as it came and as a line, in lists that grow by doubling.
	if err := lease.Take(3*int(n) + 32); err != nil {
		return "", false, err
	}
	start := len(c.Raw)
	c.Raw = append(c.Raw, make([]byte, n-4)...)
	if _, err := io.ReadFull(r, c.Raw[start:]); refusal.As(err) != nil {
		return "", false, err
	} else if err != nil {
		return "", false, errPacket
	}
	return string(c.Raw[start:]), false, nil
}

// certifiedCommands returns the lines between a push certificate's header and
// its signature. Git takes the last marker for the signature's start, so there
// must be only one.
func certifiedCommands(certificate string) ([]string, bool) {
	const marker = "\n-----BEGIN "
	_, rest, hasHeader := strings.Cut(certificate, "\n\n")
	commands, signature, isSigned := strings.Cut(rest, marker)
	if !hasHeader || !isSigned || strings.Count(certificate, marker) != 1 || strings.Contains(certificate, "\x00") {
		return nil, false
	}
	kind, _, _ := strings.Cut(signature, "-----")
	known := kind == "PGP SIGNATURE" || kind == "PGP MESSAGE" || kind == "SIGNED MESSAGE" || kind == "SSH SIGNATURE"
	return strings.Split(commands, "\n"), known
}

func isObjectID(s string) bool {
	return (len(s) == 40 || len(s) == 64) && strings.Trim(s, "0123456789abcdefABCDEF") == ""
}

// isRef keeps out the names that a prefix test would misjudge, as git's own
// check-ref-format does.
func isRef(name string) bool {
	for _, bad := range []string{"..", "//", "/.", "@{"} {
		if strings.Contains(name, bad) {
			return false
		}
	}
	return strings.HasPrefix(name, "refs/") && !strings.HasSuffix(name, "/") && utf8.ValidString(name) &&
		!strings.ContainsFunc(name, func(r rune) bool { return r <= ' ' || r == 0x7f || strings.ContainsRune(`~^:?*[\`, r) })
}

// AppendPacket appends a pkt-line, cut to the longest that git reads.
func AppendPacket(b []byte, payload string) []byte {
	payload = payload[:min(len(payload), maxPacket-4)]
	return append(fmt.Appendf(b, "%04x", len(payload)+4), payload...)
}
