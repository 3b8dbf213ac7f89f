package sshproxy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/refusal"
	"github.com/weirproject/weir/pkg/internal/gateway/dial"
	"github.com/weirproject/weir/pkg/internal/gateway/enforce"
	"github.com/weirproject/weir/pkg/internal/secrets/broker"
	"github.com/weirproject/weir/pkg/internal/secrets/scan"
	"github.com/weirproject/weir/pkg/internal/wire/git"
)

// command is one fetch or push. A push is two flows: its opening, in which the
// guest is shown the forge's refs, and then the change that it asks for.
type command struct {
	*conn
	// input is what the guest sends on its channel.
	guest                  ssh.Channel
	input                  io.Reader
	service, path, version string
	holding                *broker.Holding
	flow                   enforce.Admitted
	// pushed is the second flow of a push, or over once the forge has ended the command.
	pushed atomic.Pointer[push]
}

var over = new(push)

// run returns the command's exit status, and what the client is to be told.
func (c *command) run(ctx context.Context) (status uint32, complaint string) {
	facts := &git.Facts{Repo: git.RepoName(c.path), Operation: git.Fetch}
	if c.service == "receive-pack" {
		facts.Operation, facts.Pending = git.Push, true
	}
	f, err := c.sandbox.Open(ctx, c.query(facts), c.record(facts))
	if err == nil {
		err = f.Protect(func() (err error) {
			if c.flow, err = c.admit(f, []byte(c.path)); err != nil {
				return err
			}
			return c.carry(facts)
		})
	}
	if exit, ok := errors.AsType[*ssh.ExitError](err); ok {
		status, err = uint32(exit.ExitStatus()), nil
	}
	if refused := f.Close(err); refused != nil {
		return 1, wording(refused, f.ID())
	} else if err != nil {
		return 1, ""
	}
	return status, ""
}

// record begins the record of one step.
func (c *command) record(facts *git.Facts) api.Event {
	ev := c.event
	ev.Method, ev.Path = facts.Operation, facts.Repo
	for _, ref := range facts.Refs[:min(len(facts.Refs), 32)] {
		ev.Args = append(ev.Args, c.sandbox.Scanner().Mask(ref))
	}
	return ev
}

// admit finds the key for one step, and scans the first words of it.
func (c *command) admit(f *enforce.Flow, words []byte) (enforce.Admitted, error) {
	holdings := f.View().Wallet.Holdings("ssh", c.event.DstHost)
	i := slices.IndexFunc(holdings, func(h *broker.Holding) bool { return h.Credential.(*broker.SSH).User == c.user })
	if i < 0 {
		return enforce.Admitted{}, refusal.New(api.ReasonForeignCredential, "no ssh credential of this sandbox is for that user of this host")
	}
	c.holding = holdings[i]
	return f.Admit([]string{c.holding.Name()}, func() error { return f.ScanText(words) })
}

func (c *command) carry(facts *git.Facts) error {
	f, host := c.flow, c.event.DstHost
	if err := f.Memory().Take(connectionSize); err != nil {
		return err
	}
	raw, err := f.Dial(f.Context(), "tcp")
	if err != nil {
		return err
	}
	queued := newBacklog(raw, f.Memory())
	queued.addSessions(1)
	forge, err := login(f.Context(), queued, host, c.holding)
	if err == nil {
		err = f.Send(len(c.path))
	}
	if err != nil {
		f.Refund()
		return err
	}
	session, err := forge.NewSession()
	if err != nil {
		return refusal.New(api.ReasonUpstream, "%s opened no session: %s", host, dial.Cause(err))
	}
	if c.version != "" {
		_ = session.Setenv("GIT_PROTOCOL", c.version) // a server that declines speaks version 0
	}
	// These fail only on a session that has started.
	stdin, _ := session.StdinPipe()
	stdout, _ := session.StdoutPipe()
	stderr, _ := session.StderrPipe()
	if err := session.Start(fmt.Sprintf("git-%s '%s'", c.service, c.path)); err != nil {
		return refusal.New(api.ReasonUpstream, "%s would not run git-%s", host, c.service)
	}

	answer := func(to io.Writer, from io.Reader) <-chan error {
		return f.Go(func() error {
			_, err := io.Copy(counted{to, f.Received}, f.Scrubber().Reader(from, f.Scrubbed))
			return err
		})
	}
	output, messages := answer(c.guest, queued.reader(stdout)), answer(c.guest.Stderr(), stderr)
	f.Go(func() (err error) {
		if facts.Operation == git.Push {
			err = c.push(*facts, stdin)
		} else {
			err = c.converse(f, stdin)
		}
		if err != nil && !errors.Is(err, io.EOF) {
			f.End(err) // first, or the forge's exit at the end of its input could pass for the cause
		}
		return stdin.Close()
	})
	_, _ = <-output, <-messages // the command's exit says how it went
	err = session.Wait()
	if short := refusal.As(queued.err()); short != nil && err != nil {
		err = short
	}
	if p := c.pushed.Swap(over); p != nil {
		return p.finish(c, err)
	}
	return err
}

// converse passes on a dialogue, in which nothing can be kept back for later.
func (c *command) converse(f enforce.Admitted, forge io.Writer) error {
	stream := c.sandbox.Scanner().Stream(f.Watch(nil))
	_, err := io.Copy(writerFunc(func(p []byte) (int, error) {
		if err := f.Scan(func(*scan.Scanner) error { return stream.Message(p) }); err != nil {
			return 0, err
		}
		return counted{forge, f.Send}.Write(p)
	}), c.input)
	return err
}

// push is the second step of one.
type push struct {
	flow     *enforce.Flow
	facts    git.Facts
	commands *git.Commands
	// refused is set if the commands never left.
	refused error
	// cut is set if the pack was refused on its way.
	cut atomic.Bool
	// drained is closed once the client of a refused push has sent all that it had.
	drained chan struct{}
}

// drainTime is how long the rest of a refused pack may take to arrive.
const drainTime = 15 * time.Second

// drain throws the rest of the pack away, since git reads a report only after sending that.
func (p *push) drain(guest io.Reader) error {
	defer close(p.drained)
	_, err := io.Copy(io.Discard, guest)
	return err
}

func (c *command) push(facts git.Facts, forge io.Writer) error {
	commands, err := facts.ReadCommands(c.input, c.flow.Memory())
	if errors.Is(err, io.EOF) {
		return nil
	} else if refusal.As(err) != nil {
		return err
	} else if err != nil {
		return refusal.New(api.ReasonProtocol, "%v", err)
	}
	if len(facts.Refs) == 0 {
		_, err := io.WriteString(forge, "0000") // nothing to push
		return err
	}
	p := &push{facts: facts, commands: commands, drained: make(chan struct{})}
	var f enforce.Admitted
	if p.flow, p.refused = c.flow.OpenChild(c.query(&p.facts), c.record(&p.facts)); p.refused == nil {
		f, p.refused = c.admit(p.flow, commands.Raw)
	}
	if p.refused == nil {
		p.refused = f.Send(len(commands.Raw))
	}
	if !c.pushed.CompareAndSwap(nil, p) {
		if p.refused == nil {
			f.Refund()
		}
		p.flow.Close(cmp.Or(p.refused, io.ErrClosedPipe))
		return nil
	}
	if p.refused != nil {
		_, _ = io.WriteString(forge, "0000")
		c.flow.Go(func() error { return p.drain(c.input) })
		return nil
	}
	p.flow.OnEnd(func() { c.flow.End(p.flow.Err()) })
	if _, err := forge.Write(commands.Raw); err != nil {
		return err
	}
	if len(facts.Deletes) == len(facts.Refs) {
		return c.converse(f, forge)
	}
	pack := p.flow.Guard(c.input, http.Header{}, p.flow.Watch(nil))
	_, err = io.Copy(counted{forge, f.Send}, pack)
	if _ = pack.Close(); refusal.As(err) != nil {
		p.cut.Store(true)
		p.flow.End(err) // hangs up, before the forge can report on half a pack
		c.flow.Go(func() error { return p.drain(c.input) })
	}
	return err
}

// finish logs the push, and reports a refusal as git's server would.
func (p *push) finish(c *command, err error) error {
	cause := p.refused
	if p.cut.Load() {
		cause = cmp.Or(p.flow.Err(), err)
	}
	if cause == nil {
		if _, exited := errors.AsType[*ssh.ExitError](err); exited {
			p.flow.Close(nil)
		} else {
			p.flow.Close(err)
		}
		return err
	}
	refused := p.flow.Close(cause)
	if refused == nil {
		return cause
	}
	why := wording(refused, p.flow.ID())
	report, ok := git.Rejection(p.facts.Refs, p.commands.Capabilities, why)
	if !ok {
		_, _ = fmt.Fprintln(c.guest.Stderr(), why)
		return io.ErrUnexpectedEOF
	}
	if _, err = c.guest.Write(report); err == nil {
		select {
		case <-p.drained:
		case <-time.After(drainTime):
		}
	}
	return err
}

// counted is a writer whose bytes a flow may refuse.
type counted struct {
	to    io.Writer
	count func(int) error
}

func (c counted) Write(p []byte) (int, error) {
	if err := c.count(len(p)); err != nil {
		return 0, err
	}
	return c.to.Write(p)
}

type writerFunc func([]byte) (int, error)

func (w writerFunc) Write(p []byte) (int, error) { return w(p) }
