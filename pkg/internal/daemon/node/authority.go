package node

import (
	"path/filepath"
	"sync"

	"github.com/hashicorp/go-hclog"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/daemon/config"
	"github.com/weirproject/weir/pkg/internal/daemon/statedir"
	"github.com/weirproject/weir/pkg/internal/secrets/ca"
)

// OwnAuthority reads the authority that the settings name. It returns nil if
// they name none.
func OwnAuthority(cfg *config.Config) (*ca.CA, error) {
	if cfg.CA == nil {
		return nil, nil
	}
	return ca.Load(cfg.CA.CertFile, cfg.CA.KeyFile)
}

// AuthorityDir is where a daemon keeps its authorities.
func AuthorityDir(cfg *config.Config) string {
	return filepath.Join(cfg.StateDir, statedir.AuthorityDir)
}

// Authorities are a node's certificate authorities: the current one, and those
// that a sandbox or a snapshot still trusts.
type Authorities struct {
	ring *ca.Ring
	cfg  *config.Config
	log  hclog.Logger
	// users counts sandboxes and snapshots by authority. It is called with lock
	// held, under which a new sandbox is given its authority.
	users func() map[string]int
	lock  sync.Locker
	// rotated is told of a new current authority.
	rotated func(actor, detail string) error
}

// Authorities returns the node's certificate authorities.
func (n *Node) Authorities() *Authorities { return n.authorities }

func (n *Node) openAuthorities(own *ca.CA) (err error) {
	dir := AuthorityDir(n.cfg)
	if n.ephemeral {
		dir = ""
	}
	n.authorities = &Authorities{
		cfg: n.cfg, log: n.log, lock: &n.mu,
		users: func() map[string]int {
			users := map[string]int{}
			for _, sb := range n.sandboxes {
				users[sb.record().Authority]++
			}
			for _, s := range n.snapshots.all() {
				users[s.Shape.Authority]++
			}
			return users
		},
		rotated: func(actor, detail string) error {
			defer n.audit(nil, actor, "ca.rotate", detail)
			return n.gateways.ForgetLeaves()
		},
	}
	n.authorities.ring, err = ca.OpenRing(dir, own)
	return err
}

// rootFor returns the certificate that a sandbox is told to trust.
func (a *Authorities) rootFor(sb *sandbox) []byte { return a.ring.Find(sb.record().Authority).PEM() }

func (a *Authorities) sign(authority, name string, publicKey []byte) ([][]byte, error) {
	return a.ring.Find(authority).Sign(name, publicKey)
}

func (a *Authorities) prune() {
	if len(a.ring.All()) == 1 {
		return
	}
	a.lock.Lock()
	defer a.lock.Unlock()
	users := a.users()
	// A record that cannot be read names no authority, and may need any.
	if err := a.ring.Prune(func(id string) bool { return users[id]+users[""] > 0 }); err != nil {
		a.log.Error("cannot delete a retired certificate authority", "error", err)
	}
}

// List lists the authorities, the current one first.
func (a *Authorities) List() (list []api.Authority) {
	a.lock.Lock()
	users := a.users()
	a.lock.Unlock()
	for i, ca := range a.ring.All() {
		list = append(list, api.Authority{
			ID: ca.ID(), Current: i == 0, Subject: ca.Subject(), Expires: ca.Expires(), Users: users[ca.ID()], Root: string(ca.PEM()),
		})
	}
	return list
}

// Rotate gives new sandboxes another authority: a new one, or the operator's
// own as its files are now. Sandboxes that exist keep theirs.
func (a *Authorities) Rotate(actor string) (api.Authority, error) {
	own, err := OwnAuthority(a.cfg)
	if err != nil {
		return api.Authority{}, as(ErrConflict, err)
	}
	if err := a.ring.Rotate(own); err != nil {
		return api.Authority{}, err
	}
	a.prune()
	current := a.List()[0]
	return current, a.rotated(actor, current.ID+", "+current.Subject)
}
