// Package sshproxy lets a guest fetch and push over SSH with a key that it never
// sees. Weir is the guest's server and the forge's client, and runs nothing
// there but git's two services. It must not know how a connection came to it.
package sshproxy

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/memory"
	"github.com/weirproject/weir/pkg/internal/base/refusal"
	"github.com/weirproject/weir/pkg/internal/gateway/enforce"
	"github.com/weirproject/weir/pkg/internal/policy"
	"github.com/weirproject/weir/pkg/internal/secrets/broker"
	"github.com/weirproject/weir/pkg/internal/wire/git"
)

const (
	// LoginTimeout bounds the handshake on each side.
	LoginTimeout = 30 * time.Second
	// MaxSessions is how many commands one connection may run at once.
	MaxSessions = 10
)

// A session has sessionTimeout to name its command. It may stay open after that
// has ended, and a connection without a session, for idleTimeout.
var sessionTimeout, idleTimeout = 30 * time.Second, 10 * time.Minute

var (
	errOnlyGit   = refusal.New(api.ReasonProtocol, "only git's fetch and push are carried over SSH")
	errHandshake = refusal.New(api.ReasonProtocol, "the SSH handshake failed; the client has to trust the key in /etc/ssh/ssh_known_hosts")
)

// conn is one connection from a guest.
type conn struct {
	sandbox *enforce.Sandbox
	event   api.Event
	user    string
	lease   memory.Lease
	backlog *backlog
}

// Serve serves one connection, which ev describes, and logs what it is asked for.
func Serve(ctx context.Context, raw net.Conn, sb *enforce.Sandbox, ev api.Event) {
	c := &conn{sandbox: sb, event: ev, lease: sb.Account().Lease()}
	defer c.lease.Close()
	config, refused := c.config()
	if refused == nil {
		refused = refusal.As(c.lease.Take(connectionSize))
	}
	if refused != nil {
		_, _ = fmt.Fprintf(raw, "%s\r\n", c.refuse(refused)) // RFC 4253 lets text come before the version
		return
	}
	_ = raw.SetDeadline(time.Now().Add(LoginTimeout))
	c.backlog = newBacklog(raw, &c.lease)
	guest, channels, requests, err := ssh.NewServerConn(c.backlog, config)
	if err != nil {
		c.refuse(cmp.Or(refusal.As(c.backlog.err()), errHandshake))
		return
	}
	_ = raw.SetDeadline(time.Time{})
	c.user = guest.User()

	ctx, cancel := context.WithCancel(ctx)
	context.AfterFunc(ctx, func() { _ = guest.Close() })
	var sessions sync.WaitGroup
	defer sessions.Wait()
	defer cancel()
	go ssh.DiscardRequests(requests)
	idle := time.AfterFunc(idleTimeout, func() {
		if c.backlog.idle() {
			cancel()
		}
	})
	defer idle.Stop()
	running := make(chan struct{}, MaxSessions)
	for asked := range channels {
		var short *refusal.Error
		switch {
		case asked.ChannelType() != "session":
			_ = asked.Reject(ssh.Prohibited, c.refuse(errOnlyGit))
			continue
		case len(running) == MaxSessions:
			short = refusal.New(api.ReasonLimit, "the connection has %d sessions, which is the limit", MaxSessions)
		default:
			short = refusal.As(c.lease.Take(sessionSize))
		}
		if short != nil {
			_ = asked.Reject(ssh.ResourceShortage, c.refuse(short))
			continue
		}
		running <- struct{}{}
		c.backlog.addSessions(1)
		channel, requests, err := asked.Accept()
		sb.Go(&sessions, func() {
			if err == nil {
				c.session(ctx, channel, requests)
			}
		}, func(fault error) {
			c.backlog.addSessions(-1)
			c.lease.Give(sessionSize)
			idle.Reset(idleTimeout)
			if <-running; fault != nil {
				c.refuse(enforce.ErrFault)
			}
		})
	}
	if short := refusal.As(c.backlog.err()); short != nil {
		c.refuse(short)
	}
}

func (c *conn) config() (*ssh.ServerConfig, *refusal.Error) {
	v := c.sandbox.View()
	holdings := v.Wallet.Holdings("ssh", c.event.DstHost)
	if len(holdings) == 0 {
		return nil, cmp.Or(v.Policy.Decide(&v.Sandbox, c.query(nil)).Refusal,
			refusal.New(api.ReasonCredentialScope, "no ssh credential of the policy %q is for this host", v.Policy.Name))
	}
	key, err := holdings[0].Credential.(*broker.SSH).HostKey(holdings[0])
	if err != nil {
		return nil, refusal.New(api.ReasonUpstream, "%v", err)
	}
	// The guard on the sandbox's port has already said who this is.
	config := &ssh.ServerConfig{NoClientAuth: true, ServerVersion: "SSH-2.0-Weir"}
	config.AddHostKey(key)
	return config, nil
}

func (c *conn) query(facts *git.Facts) *policy.Query {
	return &policy.Query{Protocol: policy.SSH, Host: c.event.DstHost, Port: c.event.DstPort, Git: facts}
}

// refuse logs what got no flow of its own, and words it for the client.
func (c *conn) refuse(refused *refusal.Error) string {
	return wording(refused, c.sandbox.Refuse(c.event, refused))
}

func wording(refused *refusal.Error, id string) string {
	return "refused by " + refused.Line(id)
}

var (
	gitCommand = regexp.MustCompile(`^git[- ](upload-pack|receive-pack) '([\w/~.][\w/~.@+-]*)'$`)
	gitVersion = regexp.MustCompile(`^version=[012]$`)
)

// session waits for a channel's command, and runs it.
func (c *conn) session(ctx context.Context, channel ssh.Channel, requests <-chan *ssh.Request) {
	// Only the end of the connection frees a channel that its client does not close.
	deadline := time.AfterFunc(sessionTimeout, func() {
		c.refuse(refusal.New(api.ReasonLimit, "an SSH session was left open without a command"))
		_ = c.backlog.Close()
	})
	defer func() {
		_ = channel.Close()
		ssh.DiscardRequests(requests)
		deadline.Stop()
	}()
	go io.Copy(io.Discard, channel.Stderr()) //nolint:errcheck // git sends nothing this way, and the library would keep it
	cmd := &command{conn: c, guest: channel, input: c.backlog.reader(channel)}
	for r := range requests {
		var env struct{ Name, Value string }
		var exec struct{ Command string }
		switch r.Type {
		case "env":
			if ssh.Unmarshal(r.Payload, &env) == nil && env.Name == "GIT_PROTOCOL" && gitVersion.MatchString(env.Value) {
				cmd.version = env.Value
			}
			_ = r.Reply(true, nil)
			continue
		case "exec":
			_ = ssh.Unmarshal(r.Payload, &exec)
		case "shell", "subsystem":
		default:
			_ = r.Reply(false, nil)
			continue
		}
		_ = r.Reply(true, nil)
		ctx, cancel := context.WithCancel(ctx)
		go func() {
			ssh.DiscardRequests(requests)
			cancel() // the guest has closed the channel
		}()
		status, complaint := uint32(1), ""
		if m := gitCommand.FindStringSubmatch(exec.Command); m == nil || slices.Contains(strings.Split(m[2], "/"), "..") {
			complaint = c.refuse(errOnlyGit)
		} else {
			cmd.service, cmd.path = m[1], m[2]
			deadline.Stop()
			status, complaint = cmd.run(ctx)
			deadline.Reset(idleTimeout)
		}
		if complaint != "" {
			_, _ = fmt.Fprintln(channel.Stderr(), complaint)
		}
		_, _ = channel.SendRequest("exit-status", false, ssh.Marshal(struct{ Status uint32 }{status}))
		return
	}
}
