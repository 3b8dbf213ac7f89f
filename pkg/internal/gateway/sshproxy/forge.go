package sshproxy

import (
	"bytes"
	"context"
	"net"
	"slices"
	"strings"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/refusal"
	"github.com/weirproject/weir/pkg/internal/gateway/dial"
	"github.com/weirproject/weir/pkg/internal/secrets/broker"
)

// login opens SSH on a connection to the forge, which has to show a pinned key.
func login(ctx context.Context, raw net.Conn, host string, h *broker.Holding) (*ssh.Client, error) {
	c := h.Credential.(*broker.SSH)
	signer, err := c.Signer(ctx, h)
	if err != nil {
		return nil, err
	}
	errHostKey := refusal.New(api.ReasonUpstream, "%s did not show a host key that the credential %q lists", host, h.Name())
	config := &ssh.ClientConfig{
		User: c.User, Auth: []ssh.AuthMethod{ssh.PublicKeys(signer)},
		HostKeyCallback: func(_ string, _ net.Addr, shown ssh.PublicKey) error {
			if slices.ContainsFunc(c.HostKeys, func(key ssh.PublicKey) bool { return bytes.Equal(key.Marshal(), shown.Marshal()) }) {
				return nil
			}
			return errHostKey
		},
	}
	for _, key := range c.HostKeys {
		if key.Type() == ssh.KeyAlgoRSA {
			config.HostKeyAlgorithms = append(config.HostKeyAlgorithms, ssh.KeyAlgoRSASHA512, ssh.KeyAlgoRSASHA256)
		} else {
			config.HostKeyAlgorithms = append(config.HostKeyAlgorithms, key.Type())
		}
	}
	_ = raw.SetDeadline(time.Now().Add(LoginTimeout))
	conn, channels, requests, err := ssh.NewClientConn(raw, host, config)
	switch {
	case err == nil:
		_ = raw.SetDeadline(time.Time{})
		return ssh.NewClient(conn, channels, requests), nil
	case refusal.As(err) != nil, strings.Contains(err.Error(), "no common algorithm for host key"):
		return nil, errHostKey
	case strings.Contains(err.Error(), "unable to authenticate"):
		return nil, refusal.New(api.ReasonUpstream, "%s does not accept the key of the credential %q", host, h.Name())
	}
	return nil, refusal.New(api.ReasonUpstream, "the SSH handshake with %s failed: %s", host, dial.Cause(err))
}
