// Package token issues and checks the bearer tokens of the control API. It
// keeps only their hashes, and must not know what a role may do.
package token

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"sync"
	"time"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/store"
)

// MaxTokens bounds how many tokens a node has.
const MaxTokens = 1000

// The errors that are the caller's doing.
var (
	ErrUnknown = errors.New("the token is unknown, expired or removed")
	ErrExists  = errors.New("a token of that name exists")
)

var validName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._@-]{0,63}$`)

// Set is a node's tokens. It is safe for concurrent use.
type Set struct {
	bucket *store.Bucket

	mu     sync.Mutex
	byHash map[string]*entry
}

type entry struct {
	api.Token
	// valid ends when the token is removed or expires.
	valid context.Context
	end   context.CancelFunc
}

// Open reads the tokens that bucket holds.
func Open(bucket *store.Bucket) (*Set, error) {
	s := &Set{bucket: bucket, byHash: map[string]*entry{}}
	return s, bucket.Each(func(hash string, value []byte) error {
		var t api.Token
		if err := json.Unmarshal(value, &t); err != nil {
			return fmt.Errorf("a stored token: %w", err)
		}
		s.keep(hash, t)
		return nil
	})
}

func (s *Set) keep(hash string, t api.Token) {
	e := &entry{Token: t}
	if t.Expires.IsZero() {
		e.valid, e.end = context.WithCancel(context.Background())
	} else {
		e.valid, e.end = context.WithDeadline(context.Background(), t.Expires)
	}
	s.byHash[hash] = e
}

// Digest is what a token is looked up by.
type Digest [sha256.Size]byte

// DigestOf needs no salt or stretching: a token is 128 random bits.
func DigestOf(secret string) Digest { return sha256.Sum256([]byte(secret)) }

func (d Digest) key() string { return hex.EncodeToString(d[:]) }

// Check says what is wrong with a request for a token.
func Check(spec api.TokenSpec) error {
	switch {
	case !validName.MatchString(spec.Name):
		return errors.New("a token's name is up to 64 letters, digits, and . _ @ -")
	case !slices.Contains([]api.Role{api.RoleAdmin, api.RoleApprover, api.RoleViewer, api.RoleDeveloper}, spec.Role):
		return fmt.Errorf("there is no role %q: choose admin, approver, viewer or developer", spec.Role)
	case spec.Role == api.RoleDeveloper && (spec.Allowance == nil || len(spec.Allowance.Policies) == 0):
		return errors.New("a developer's token needs at least one policy")
	case spec.Role != api.RoleDeveloper && spec.Allowance != nil:
		return fmt.Errorf("policies and limits are for the role developer, and would not hold for %s", spec.Role)
	case spec.For < 0:
		return errors.New("a token's lifetime cannot be negative")
	}
	return nil
}

// Add makes a token. Only this reply holds its secret.
func (s *Set) Add(spec api.TokenSpec) (api.Token, error) {
	if err := Check(spec); err != nil {
		return api.Token{}, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.find(spec.Name) != "" {
		return api.Token{}, ErrExists
	}
	if len(s.byHash) >= MaxTokens {
		return api.Token{}, fmt.Errorf("there are %d tokens already, which is the limit", MaxTokens)
	}
	t := api.Token{ID: spec.Name, Role: spec.Role, Allowance: spec.Allowance, Created: time.Now().UTC()}
	if spec.For > 0 {
		t.Expires = t.Created.Add(time.Duration(spec.For))
	}
	secret := "weir_" + rand.Text()
	if err := s.bucket.PutJSON(DigestOf(secret).key(), t); err != nil {
		return api.Token{}, err
	}
	s.keep(DigestOf(secret).key(), t)
	t.Secret = secret
	return t, nil
}

func (s *Set) find(name string) (hash string) {
	for hash, e := range s.byHash {
		if e.ID == name {
			return hash
		}
	}
	return ""
}

// Remove ends a token, and the requests that are using it.
func (s *Set) Remove(name string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	hash := s.find(name)
	if hash == "" {
		return ErrUnknown
	}
	if err := s.bucket.Delete(hash); err != nil {
		return err
	}
	s.byHash[hash].end()
	delete(s.byHash, hash)
	return nil
}

// List returns the tokens by name, expired ones too.
func (s *Set) List() []api.Token {
	s.mu.Lock()
	defer s.mu.Unlock()
	list := []api.Token{}
	for _, e := range s.byHash {
		list = append(list, e.Token)
	}
	slices.SortFunc(list, func(a, b api.Token) int { return cmp.Compare(a.ID, b.ID) })
	return list
}

// Use is one request's use of a token.
type Use struct {
	api.Token
	// Context ends with the request's, or when the token is removed or expires.
	Context context.Context
	End     func()
}

// Use looks a token up. The caller calls End when its request is done.
func (s *Set) Use(ctx context.Context, digest Digest) (*Use, error) {
	s.mu.Lock()
	e := s.byHash[digest.key()]
	s.mu.Unlock()
	// The context's timer stands still while the host is suspended.
	if e == nil || e.valid.Err() != nil || !e.Expires.IsZero() && time.Now().After(e.Expires) {
		return nil, ErrUnknown
	}
	ctx, cancel := context.WithCancelCause(ctx)
	stop := context.AfterFunc(e.valid, func() { cancel(ErrUnknown) })
	return &Use{e.Token, ctx, func() { stop(); cancel(nil) }}, nil
}
