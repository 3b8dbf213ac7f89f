// Package nomad reads and writes the variables of a HashiCorp Nomad cluster, and
// words its failures. It must not know what the variables mean.
package nomad

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/weirproject/weir/pkg/internal/base/hint"
)

// timeout bounds a request, beyond the time for which it asks to block.
const timeout = 5 * time.Second

var (
	// ErrRefused means that Nomad was reached, and did not accept the token.
	ErrRefused = errors.New("refuses the token")
	// ErrConflict means that a variable has changed since it was read.
	ErrConflict = errors.New("the variable has changed meanwhile")
)

// Settings say how Nomad is reached. What is left empty comes from the NOMAD_*
// variables that Nomad's own command reads.
type Settings struct {
	Address, Namespace        string
	CAFile, CertFile, KeyFile string
	// Token is asked before each request, so that it can be rotated.
	Token func(context.Context) ([]byte, error)
}

// Client is safe for concurrent use.
type Client struct {
	api     *api.Client
	address string
	token   func(context.Context) ([]byte, error)
}

// CheckAddress says what is wrong with an agent's address.
func CheckAddress(address string) error {
	u, err := url.Parse(address)
	if err != nil || u.User != nil || u.Scheme != "unix" && (u.Scheme != "http" && u.Scheme != "https" || u.Host == "") {
		return errors.New(`the address of Nomad is a URL without a password, such as "http://127.0.0.1:4646"`)
	}
	return nil
}

// New returns a client. It sends nothing yet.
func New(s Settings) (*Client, error) {
	cfg := api.DefaultConfig()
	cfg.Address, cfg.Namespace = cmp.Or(s.Address, cfg.Address), cmp.Or(s.Namespace, cfg.Namespace)
	tls := cfg.TLSConfig
	tls.CACert, tls.ClientCert, tls.ClientKey = cmp.Or(s.CAFile, tls.CACert), cmp.Or(s.CertFile, tls.ClientCert), cmp.Or(s.KeyFile, tls.ClientKey)
	c := &Client{address: cfg.Address, token: s.Token}
	err := CheckAddress(cfg.Address)
	if err == nil {
		c.api, err = api.NewClient(cfg)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot use Nomad: %w", err)
	}
	return c, nil
}

// Variable is one of Nomad's variables. One that does not exist has no Index.
type Variable struct {
	Path  string
	Items map[string]string
	// Index grows with every write to the cluster. It is that of the last to this variable.
	Index uint64
	// Time is that write's, by the clock of Nomad's leader.
	Time time.Time
}

func variable(v *api.Variable) Variable {
	return Variable{v.Path, v.Items, v.ModifyIndex, time.Unix(0, v.ModifyTime)}
}

// Wait makes a query block until there is news, for at most For. The query moves
// it on, so it can be used in a loop. A nil Wait does not block.
type Wait struct {
	For   time.Duration
	index uint64
}

// Read returns the variable at a path.
func (c *Client) Read(ctx context.Context, path string, wait *Wait) (v Variable, err error) {
	v.Path = path
	err = c.query(ctx, wait, func(q *api.QueryOptions) (*api.QueryMeta, error) {
		found, meta, err := c.api.Variables().Peek(path, q)
		if found != nil {
			v = variable(found)
		}
		return meta, err
	})
	return v, err
}

// List returns the variables whose paths have a prefix, without their items.
func (c *Client) List(ctx context.Context, prefix string, wait *Wait) (list []Variable, err error) {
	err = c.query(ctx, wait, func(q *api.QueryOptions) (*api.QueryMeta, error) {
		found, meta, err := c.api.Variables().PrefixList(prefix, q)
		for _, v := range found {
			list = append(list, Variable{Path: v.Path, Index: v.ModifyIndex, Time: time.Unix(0, v.ModifyTime)})
		}
		return meta, err
	})
	return list, err
}

// Nodes returns the state of each client node by its name: ready, draining,
// initializing, disconnected or down.
func (c *Client) Nodes(ctx context.Context) (map[string]string, error) {
	states := map[string]string{}
	err := c.query(ctx, nil, func(q *api.QueryOptions) (*api.QueryMeta, error) {
		nodes, meta, err := c.api.Nodes().List(q)
		for _, n := range nodes {
			if n.Drain && n.Status == api.NodeStatusReady {
				n.Status = "draining"
			}
			// A host that was set up afresh is listed twice for a while.
			if states[n.Name] == "" || n.Status != api.NodeStatusDown {
				states[n.Name] = n.Status
			}
		}
		return meta, err
	})
	return states, err
}

// Put writes a variable whatever it held.
func (c *Client) Put(ctx context.Context, v Variable) (Variable, error) {
	return c.write(ctx, v, c.api.Variables().Update)
}

// Swap writes a variable if it is still at v.Index, and else returns ErrConflict.
func (c *Client) Swap(ctx context.Context, v Variable) (Variable, error) {
	return c.write(ctx, v, c.api.Variables().CheckedUpdate)
}

func (c *Client) write(ctx context.Context, v Variable, put func(*api.Variable, *api.WriteOptions) (*api.Variable, *api.WriteMeta, error)) (Variable, error) {
	err := c.do(ctx, 0, func(ctx context.Context, token string) error {
		stored, _, err := put(&api.Variable{Path: v.Path, Items: v.Items, ModifyIndex: v.Index}, (&api.WriteOptions{AuthToken: token}).WithContext(ctx))
		if err == nil {
			v = variable(stored)
		}
		return err
	})
	return v, err
}

// Delete removes a variable. One that does not exist is no error.
func (c *Client) Delete(ctx context.Context, path string) error {
	return c.do(ctx, 0, func(ctx context.Context, token string) error {
		_, err := c.api.Variables().Delete(path, (&api.WriteOptions{AuthToken: token}).WithContext(ctx))
		return err
	})
}

// query never allows a stale answer: the leader gives each.
func (c *Client) query(ctx context.Context, wait *Wait, ask func(*api.QueryOptions) (*api.QueryMeta, error)) error {
	wait = cmp.Or(wait, &Wait{})
	return c.do(ctx, wait.For, func(ctx context.Context, token string) error {
		meta, err := ask((&api.QueryOptions{AuthToken: token, WaitIndex: wait.index, WaitTime: wait.For}).WithContext(ctx))
		if wait.index = 0; err == nil {
			wait.index = max(meta.LastIndex, 1)
		}
		return err
	})
}

func (c *Client) do(ctx context.Context, blocks time.Duration, send func(ctx context.Context, token string) error) (err error) {
	// Nomad adds up to a sixteenth to a wait.
	ctx, cancel := context.WithTimeout(ctx, blocks+blocks/16+timeout)
	defer cancel()
	var token []byte
	if c.token != nil {
		if token, err = c.token(ctx); err != nil {
			return fmt.Errorf("cannot read the token for Nomad: %w", err)
		}
	}
	if err = send(ctx, strings.TrimSpace(string(token))); err != nil {
		return c.explain(err)
	}
	return nil
}

func (c *Client) explain(err error) error {
	if _, ok := errors.AsType[api.ErrCASConflict](err); ok {
		return ErrConflict
	}
	reply, answered := errors.AsType[api.UnexpectedResponseError](err)
	if status := reply.StatusCode(); status == http.StatusForbidden || status == http.StatusUnauthorized {
		return hint.With(fmt.Errorf("the Nomad at %s %w", c.address, ErrRefused),
			"set NOMAD_TOKEN, or token in the fleet block, to one with the ACL policy that docs/fleet.md describes")
	}
	if answered {
		return fmt.Errorf("the Nomad at %s answered %d: %.200s", c.address, reply.StatusCode(), reply.Body())
	}
	if failed, ok := errors.AsType[*url.Error](err); ok {
		err = failed.Err
	}
	if errors.Is(err, context.DeadlineExceeded) {
		err = errors.New("it did not answer in time")
	}
	return hint.With(fmt.Errorf("cannot reach Nomad at %s: %w", c.address, err), "start its agent, or set NOMAD_ADDR, or address in the fleet block")
}
