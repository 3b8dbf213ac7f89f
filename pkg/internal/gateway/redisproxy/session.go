package redisproxy

import (
	"bufio"
	"bytes"
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"sync"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/refusal"
	"github.com/weirproject/weir/pkg/internal/gateway/enforce"
	"github.com/weirproject/weir/pkg/internal/policy"
	"github.com/weirproject/weir/pkg/internal/secrets/broker"
	"github.com/weirproject/weir/pkg/internal/wire/redis"
)

// session is one connection. One goroutine reads the guest, and another the server.
type session struct {
	sandbox  *enforce.Sandbox
	query    policy.Query
	event    api.Event
	flow     enforce.Admitted
	holdings []*broker.Holding
	guest    net.Conn
	in       *bufio.Reader
	out      *bufio.Writer
	secure   bool
	// torn says that the guest has been sent a part of a value.
	torn bool

	// A refused command is replaced with marker, which no server knows. Its error fails
	// a transaction and comes in its turn, and is then replaced with the first of refusals.
	marker   string
	mu       sync.Mutex
	refusals [][]byte

	// lasting has the commands that are not over once they are sent, so that a change can still end them.
	lasting       map[string][]enforce.Admitted
	inTransaction bool
}

// The keys of lasting, beside each subscription's command and channels.
const queued, blocked = "queued", "blocked"

func (s *session) requests() error {
	for {
		if err := s.request(); errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
			return cmp.Or(s.out.Flush(), errGoodbye)
		} else if err != nil {
			return err
		}
	}
}

// flushing sends what is waiting before it waits for more.
type flushing struct {
	io.Reader
	waiting func() error
}

func (f flushing) Read(p []byte) (int, error) {
	if err := f.waiting(); err != nil {
		return 0, err
	}
	return f.Reader.Read(p)
}

func (s *session) request() error {
	lease := s.flow.Memory().Part()
	defer lease.Close()
	words, err := redis.Read(s.in, &lease)
	switch {
	case errors.Is(err, redis.ErrTooLarge):
		return refusal.New(api.ReasonTooLarge, "%v", err)
	case errors.Is(err, redis.ErrMalformed):
		return refusal.New(api.ReasonProtocol, "%v", err)
	case err != nil || words == nil:
		return err
	}
	c := redis.Describe(words)
	if c.Class != redis.Session && c.Class != redis.Unsupported {
		return s.judge(c, words)
	}
	wire, err := s.housekeeping(c, words)
	if refused := refusal.As(err); refused != nil {
		ev := s.event
		ev.Method, ev.Statement = c.Name, c.Name
		return s.refuse(refused, s.sandbox.Refuse(ev, refused))
	} else if err != nil {
		return err
	}
	s.follow(c.Name, words[1:])
	_, err = s.out.Write(wire)
	return err
}

// housekeeping returns a command that is part of the session's own flow, ready to leave.
func (s *session) housekeeping(c redis.Command, words [][]byte) ([]byte, error) {
	if c.Class == redis.Unsupported {
		return nil, refusal.New(api.ReasonProtocol, "%s is not supported", c.Name)
	}
	wire := redis.Encode(words)
	if err := s.flow.ScanText(wire); err != nil {
		return nil, err
	}
	if err := s.logIn(c.Name, words); err != nil {
		return nil, err
	}
	return redis.Encode(words), s.flow.Send(len(wire))
}

// logIn swaps the passwords of AUTH [user] password, and of HELLO's AUTH user password.
func (s *session) logIn(name string, words [][]byte) error {
	if name == "AUTH" && len(words) > 1 {
		return s.swap(words[1:])
	}
	for i := 2; name == "HELLO" && i < len(words); i += 2 {
		if bytes.EqualFold(words[i], []byte("AUTH")) && i+2 < len(words) {
			if err := s.swap(words[i+1 : i+3]); err != nil {
				return err
			}
			i++
		} else if !bytes.EqualFold(words[i], []byte("SETNAME")) {
			break // as the server does
		}
	}
	return nil
}

func (s *session) swap(login [][]byte) error {
	user, password := "default", &login[len(login)-1]
	if len(login) > 1 {
		user = string(login[0])
	}
	for _, h := range s.holdings {
		if len(login) <= 2 && user == h.Credential.(*broker.Login).User && string(*password) == h.Placeholder("password") {
			secret, err := h.Secret(s.flow.Context(), "password")
			*password = []byte(secret)
			return err
		}
	}
	switch {
	case s.flow.View().Wallet.Own(*password):
		return refusal.New(api.ReasonCredentialScope, "that password is a placeholder, and not the one for this host and user")
	case s.holdings != nil:
		return refusal.New(api.ReasonForeignCredential, "this host is reached with the credential %q: use the password that this sandbox was given", s.holdings[0].Name())
	}
	return nil
}

var (
	subscribing = []string{"SUBSCRIBE", "PSUBSCRIBE", "SSUBSCRIBE", "MONITOR"}
	blocking    = []string{"BLPOP", "BRPOP", "BLMOVE", "BRPOPLPUSH", "BLMPOP", "BZPOPMIN", "BZPOPMAX", "BZMPOP", "XREAD", "XREADGROUP"}
)

func subscription(command string, channels [][]byte) string {
	return fmt.Sprintf("%s %x", command, sha256.Sum256(redis.Encode(channels)))
}

func (s *session) judge(c redis.Command, words [][]byte) error {
	wire := redis.Encode(words)
	q, ev := s.query, s.event
	q.SQL, q.Special = policy.DescribeRedis(c)
	q.SQL.Shown = func() string { return shown(words) }
	defer func() { words = nil }() // a flow that lasts must not keep them
	ev.Method, ev.Statement = c.Name, q.SQL.Text
	var f enforce.Admitted
	judged, err := s.flow.OpenChild(&q, ev)
	if err == nil {
		f, err = judged.Admit(s.event.Credentials, func() error {
			if err := judged.ScanText(wire); err != nil || len(judged.Decision().Asks) == 0 {
				return err
			}
			return s.out.Flush()
		})
	}
	var key string
	switch {
	case s.inTransaction:
		key = queued
	case slices.Contains(subscribing, c.Name):
		key = subscription(c.Name, words[1:])
	case slices.Contains(blocking, c.Name):
		key = blocked
	}
	if err == nil && key != "" {
		err = f.Memory().Take(len(wire) + 32*len(c.Keys))
	}
	if err == nil {
		err = f.Send(len(wire))
	}
	if err != nil {
		if refused := judged.Close(err); refused != nil {
			return s.refuse(refused, judged.ID())
		}
		return err
	}
	if key != queued {
		s.release(func(other string) bool { return other == blocked || other == key }, nil)
	}
	if _, err = s.out.Write(wire); key == "" || err != nil {
		f.Close(err)
		return err
	}
	f.CountAsMemory()
	f.OnEnd(func() { s.flow.End(f.Err()) })
	s.lasting[key] = append(s.lasting[key], f)
	return nil
}

// follow notes the commands that begin and end those that last.
func (s *session) follow(name string, args [][]byte) {
	switch name {
	case "MULTI":
		s.inTransaction = true
	case "EXEC", "DISCARD", "RESET":
		s.inTransaction = false
		s.release(func(key string) bool { return key == queued || name == "RESET" }, nil)
	case "UNSUBSCRIBE", "PUNSUBSCRIBE", "SUNSUBSCRIBE":
		undone := strings.Replace(name, "UN", "", 1)
		ended := subscription(undone, args)
		s.release(func(key string) bool {
			return !s.inTransaction && (key == ended || len(args) == 0 && strings.HasPrefix(key, undone+" "))
		}, nil)
	}
}

func (s *session) release(over func(key string) bool, err error) {
	for key, flows := range s.lasting {
		if over(key) {
			for _, f := range flows {
				f.Close(err)
			}
			delete(s.lasting, key)
		}
	}
}

func shown(words [][]byte) string {
	var lines []byte
	for _, word := range words {
		if lines = append(append(lines, word[:min(len(word), 2*enforce.MaxPreview)]...), '\n'); len(lines) > 2*enforce.MaxPreview {
			break
		}
	}
	return strings.ToValidUTF8(string(lines), "?")
}

func (s *session) refuse(why *refusal.Error, id string) error {
	line := errorLine(why, id)
	if err := s.flow.Memory().Take(len(line)); err != nil {
		return err
	}
	s.mu.Lock()
	s.refusals = append(s.refusals, line)
	s.mu.Unlock()
	_, err := s.out.Write(redis.Encode([][]byte{[]byte(s.marker)}))
	return err
}

// errorLine words a refusal as the server's own access control does.
func errorLine(why *refusal.Error, id string) []byte {
	code := "NOPERM"
	switch why.Reason {
	case api.ReasonForeignCredential, api.ReasonCredentialScope:
		code = "WRONGPASS"
	case api.ReasonUpstream, api.ReasonProtocol, api.ReasonTooLarge, api.ReasonLimit:
		code = "ERR"
	}
	return fmt.Appendf(nil, "-%s %s\r\n", code, why.Line(id))
}
