package node

import (
	"path/filepath"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/daemon/config"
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
func AuthorityDir(cfg *config.Config) string { return filepath.Join(cfg.StateDir, "ca") }

func (n *Node) openAuthorities(own *ca.CA) (err error) {
	dir := AuthorityDir(n.cfg)
	if n.ephemeral {
		dir = ""
	}
	n.authorities, err = ca.OpenRing(dir, own)
	return err
}

// authorityOf returns the authority that a sandbox was told to trust.
func (n *Node) authorityOf(sb *sandbox) *ca.CA { return n.authorities.Find(sb.record().Authority) }

// trusters counts the sandboxes and snapshots by authority. The caller holds n.mu.
func (n *Node) trusters() map[string]int {
	users := map[string]int{}
	for _, sb := range n.sandboxes {
		users[sb.record().Authority]++
	}
	for _, s := range n.snapshots {
		users[s.Shape.Authority]++
	}
	return users
}

// pruneAuthorities holds n.mu, under which a new sandbox is given its authority.
func (n *Node) pruneAuthorities() {
	if len(n.authorities.All()) == 1 {
		return
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	users := n.trusters()
	if err := n.authorities.Prune(func(id string) bool { return users[id] > 0 }); err != nil {
		n.log.Error("cannot delete a retired certificate authority", "error", err)
	}
}

// Authorities lists the certificate authorities, the current one first.
func (n *Node) Authorities() (list []api.Authority) {
	n.mu.Lock()
	users := n.trusters()
	n.mu.Unlock()
	for i, ca := range n.authorities.All() {
		list = append(list, api.Authority{
			ID: ca.ID(), Current: i == 0, Subject: ca.Subject(), Expires: ca.Expires(), Users: users[ca.ID()], Root: string(ca.PEM()),
		})
	}
	return list
}

// RotateAuthority gives new sandboxes another authority: a new one, or the
// operator's own as its files are now. Sandboxes that exist keep theirs.
func (n *Node) RotateAuthority(actor string) (api.Authority, error) {
	own, err := OwnAuthority(n.cfg)
	if err != nil {
		return api.Authority{}, as(ErrConflict, err)
	}
	if err := n.authorities.Rotate(own); err != nil {
		return api.Authority{}, err
	}
	n.pruneAuthorities()
	current := n.Authorities()[0]
	n.audit(nil, actor, "ca.rotate", current.ID+", "+current.Subject)
	return current, nil
}
