package node

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os/user"
	"regexp"
	"slices"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/hclfile"
	"github.com/weirproject/weir/pkg/internal/base/hint"
	"github.com/weirproject/weir/pkg/internal/daemon/allowance"
)

// developerBucket holds an api.Allowance for each user who is granted more than the group.
const developerBucket = "developers"

var uid = regexp.MustCompile(`^[1-9][0-9]{0,9}$`)

// UserName is the name by which Weir knows a uid: that in /etc/passwd, or else the number.
func UserName(uid string) string {
	if u, err := user.LookupId(uid); err == nil {
		return u.Username
	}
	return uid
}

// UserOf turns a developer's name or uid into the name by which Weir knows them.
func UserOf(text string) (string, error) {
	if u, err := user.Lookup(text); err == nil {
		text = u.Uid
	}
	if text == "0" {
		return "", errorf(ErrInvalid, "root is the operator, and needs no grant")
	} else if !uid.MatchString(text) {
		return "", hint.With(errorf(ErrNotFound, "/etc/passwd has no user %.80q", text), "name an account of a directory service by its uid, which `id -u` prints")
	}
	return UserName(text), nil
}

// Member returns a member of the socket's group as a caller.
func (n *Node) Member(name string) (Caller, error) {
	var own api.Allowance
	if _, err := n.db.Bucket(developerBucket).GetJSON(name, &own); err != nil {
		return Caller{}, fmt.Errorf("what %s is granted cannot be read: %w", name, err)
	}
	return Caller{api.UserOwner + name, api.UserOwner + name, allowance.Over(own, n.cfg.Developers.Allowance)}, nil
}

// Holder returns the holder of a token as a caller.
func (n *Node) Holder(t api.Token) Caller {
	who := Caller{Actor: api.TokenOwner + t.ID}
	if t.Role == api.RoleDeveloper {
		common := n.cfg.Developers.Allowance
		common.Policies = nil
		who.Owner, who.Allowance = who.Actor, allowance.Over(*cmp.Or(t.Allowance, &api.Allowance{}), common)
	}
	return who
}

// Developers lists what single users are granted, by name.
func (n *Node) Developers() ([]api.Developer, error) {
	list := []api.Developer{}
	err := n.db.Bucket(developerBucket).Each(func(name string, value []byte) error {
		list = append(list, api.Developer{ID: name})
		return json.Unmarshal(value, &list[len(list)-1].Allowance)
	})
	slices.SortFunc(list, func(a, b api.Developer) int { return cmp.Compare(a.ID, b.ID) })
	return list, err
}

// checkAllowance also refuses a policy that does not exist, which is surely a slip.
func checkAllowance(a api.Allowance, policies []string) error {
	if err := allowance.Check(a); err != nil {
		return as(ErrInvalid, err)
	}
	for _, name := range a.Policies {
		if !slices.Contains(policies, name) {
			return errorf(ErrInvalid, "there is no policy %q%s", name, hclfile.Suggest(name, policies))
		}
	}
	return nil
}

// SetDeveloper replaces what a user is granted or, with add, adds to it.
func (n *Node) SetDeveloper(actor, text string, a api.Allowance, add bool) (api.Developer, error) {
	name, err := UserOf(text)
	if err = cmp.Or(err, checkAllowance(a, n.gateways.Rules().Names()), n.gateways.MayGive()); err != nil {
		return api.Developer{}, err
	}
	n.granting.Lock()
	defer n.granting.Unlock()
	bucket := n.db.Bucket(developerBucket)
	if add {
		var old api.Allowance
		if _, err := bucket.GetJSON(name, &old); err != nil {
			return api.Developer{}, err
		}
		a = allowance.Over(a, old)
	}
	if err := as(ErrInvalid, allowance.Check(a)); err != nil {
		return api.Developer{}, err
	}
	if err := bucket.PutJSON(name, a); err != nil {
		return api.Developer{}, err
	}
	n.note(nil, actor, "developer.set", name+": "+allowance.Describe(a))
	return api.Developer{ID: name, Allowance: a}, n.gateways.Recorded(nil)
}

// RemoveDeveloper leaves a user with what the group is granted. Their sandboxes run on.
func (n *Node) RemoveDeveloper(actor, text string) error {
	name, err := UserOf(text)
	if err != nil {
		name = text // the account may be gone
	}
	n.granting.Lock()
	defer n.granting.Unlock()
	bucket := n.db.Bucket(developerBucket)
	if found, err := bucket.GetJSON(name, new(api.Allowance)); !found && err == nil {
		return errorf(ErrNotFound, "nothing is granted to %.80q alone", text)
	}
	if err := bucket.Delete(name); err != nil {
		return err
	}
	n.note(nil, actor, "developer.remove", name)
	return n.gateways.Recorded(nil)
}
