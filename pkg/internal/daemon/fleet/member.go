package fleet

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/nomad"
	"github.com/weirproject/weir/pkg/internal/policy"
)

const (
	// retry is the pause after a failure, and between looks at the sandboxes.
	retry = time.Second
	// maxListed and maxError keep a report within a variable.
	maxListed = 2500
	maxError  = 2000

	notCaughtUp = "this node is out of touch with its fleet, or lacks the fleet's rules"
)

// Host is the node that a Member speaks for.
type Host interface {
	Describe() api.Node
	Sandboxes() []api.Sandbox
	// Reload puts the rules at Member.Rules in force, or changes nothing.
	Reload(ctx context.Context, actor string, force bool) (api.Node, error)
	// Withhold refuses the named credentials, and all if there is a reason to.
	Withhold(whyAll string, names []string)
	// Policies returns those that its sandboxes are under.
	Policies() []*policy.Policy
	Audit(actor, action, detail string)
}

// Member keeps one node in step with its fleet. Three loops do that, so that
// slow rules never delay a revocation: watch, load and report.
type Member struct {
	// Pool keeps the shared budgets.
	*Pool

	fleet      *Fleet
	rulesCache rulesCache
	path       string // of its report
	log        hclog.Logger
	host       Host

	toLoad, toReport bell
	stop             context.CancelFunc
	loops            sync.WaitGroup

	mu      sync.Mutex
	orders  orders
	index   uint64 // of orders
	loaded  string // the ID of the edition in force
	have    bool   // loaded is known
	current uint64 // the index of the last orders whose rules were in force
	failure string // of the last load
	serving bool   // credentials may be used
	until   time.Time
	lapse   *time.Timer
}

// Join makes a node a member. It leaves rules at Rules: the last that the node
// had, or else the fleet's. The node must withhold every credential until Follow.
func (f *Fleet) Join(ctx context.Context, name, dir string, log hclog.Logger) (*Member, error) {
	m := &Member{fleet: f, rulesCache: rulesCache(dir), log: log, toLoad: newBell(), toReport: newBell()}
	id, err := m.rulesCache.identity()
	if err != nil {
		return nil, fmt.Errorf("cannot keep the fleet's state: %w", err)
	}
	m.path, m.Pool = f.path("nodes", key(name, id)), newPool(f, key(name, id), log)

	o, _, err := load[orders](ctx, f, f.path("orders"), nil)
	var files bundle
	if err == nil {
		files, err = f.fetch(ctx, o.Rules)
	}
	if err == nil {
		err = m.rulesCache.replace(files, func() error {
			_, err := policy.Load(m.Rules())
			return err
		})
		m.loaded, m.have = o.Rules.ID, err == nil
	}
	if _, missing := os.Stat(m.Rules()); err != nil && (missing != nil || errors.Is(err, nomad.ErrRefused)) {
		return nil, err
	}
	if err != nil {
		log.Warn("starting with the last rules, and no credentials", "error", err)
	}
	return m, nil
}

// Rules returns the folder of the rules in force.
func (m *Member) Rules() string { return m.rulesCache.link() }

// Follow withholds every credential, tries once to catch up, and then goes on
// in the background until Leave.
func (m *Member) Follow(ctx context.Context, host Host) {
	m.host = host
	host.Withhold(notCaughtUp, nil)
	if m.report(ctx) == nil {
		m.Prepare(ctx, host.Policies()...)
	}
	ctx, m.stop = context.WithCancel(context.WithoutCancel(ctx))
	m.loops.Go(func() { m.watch(ctx) })
	m.loops.Go(func() { m.keepLoading(ctx) })
	m.loops.Go(func() { m.keepReporting(ctx) })
}

// Stop is Leave for an upgrade. The node stays on the fleet's list, so a
// revocation still waits for it, and its open streams keep their credentials.
func (m *Member) Stop() {
	m.stop()
	m.loops.Wait()
	m.close()
}

// Leave withholds every credential, hands back the leases, and takes the node
// off the fleet's list.
func (m *Member) Leave() {
	m.stop()
	m.loops.Wait()
	m.mu.Lock()
	m.serving = false
	m.enforce()
	m.mu.Unlock()
	m.close()
	if err := m.fleet.store.Delete(context.Background(), m.path); err != nil {
		m.log.Warn("the fleet will list this node until it lapses", "error", err)
	}
}

func (m *Member) watch(ctx context.Context) {
	wait := &nomad.Wait{For: m.fleet.period()}
	for ctx.Err() == nil {
		// report logs what is wrong.
		if m.read(ctx, wait) != nil {
			pause(ctx, retry)
		}
	}
}

// read enforces the revocations of the latest orders, and leaves their rules to keepLoading.
func (m *Member) read(ctx context.Context, wait *nomad.Wait) error {
	o, v, err := load[orders](ctx, m.fleet, m.fleet.path("orders"), wait)
	if err != nil {
		return err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if v.Index < m.index {
		return errors.New("the orders in Nomad are older than this node's: if they were deleted or restored, publish the rules again")
	}
	if v.Index == m.index {
		return nil
	}
	before := m.orders
	m.orders, m.index = o, v.Index
	if m.failure = ""; m.hasRules() {
		m.current = m.index
	}
	if !slices.Equal(before.revoked(), o.revoked()) {
		m.enforce()
	}
	for _, name := range o.revoked() {
		if _, was := before.Revoked[name]; !was {
			m.host.Audit(o.Revoked[name], "credential.revoke", name+", for the whole fleet")
		}
	}
	for _, name := range before.revoked() {
		if _, is := o.Revoked[name]; !is {
			m.host.Audit(o.Actor, "credential.restore", name+", for the whole fleet")
		}
	}
	m.toLoad.ring()
	m.toReport.ring()
	return nil
}

func (m *Member) hasRules() bool { return m.have && m.loaded == m.orders.Rules.ID }

func (m *Member) enforce() {
	why := notCaughtUp
	if m.serving {
		why = ""
	}
	m.host.Withhold(why, m.orders.revoked())
}

func (m *Member) keepLoading(ctx context.Context) {
	for m.toLoad.wait(ctx, m.fleet.period()) {
		m.mu.Lock()
		wanted, needed := m.orders.Rules, m.index != 0 && !m.hasRules()
		m.mu.Unlock()
		if !needed {
			continue
		}
		files, err := m.fleet.fetch(ctx, wanted)
		if err == nil {
			err = m.rulesCache.replace(files, func() error {
				_, err := m.host.Reload(ctx, wanted.Actor, wanted.Force)
				return err
			})
		}
		if err == nil {
			m.Prepare(ctx, m.host.Policies()...)
		}
		m.mu.Lock()
		if err == nil {
			m.loaded, m.have, m.failure = wanted.ID, true, ""
		} else if wanted == m.orders.Rules {
			m.log.Error("cannot take up the fleet's rules", "error", err)
			m.failure = fmt.Sprintf("%.*s", maxError, err)
		}
		if m.hasRules() {
			m.current = m.index
		}
		m.mu.Unlock()
		m.toReport.ring()
	}
}

// keepReporting reports when there is news, and once a period in any case.
func (m *Member) keepReporting(ctx context.Context) {
	var said Report
	var last time.Time
	var failed error
	for m.toReport.wait(ctx, retry) {
		m.want(m.host.Policies()...)
		now := m.describe()
		same := now.Orders == said.Orders && now.RulesOrders == said.RulesOrders && now.Error == said.Error &&
			slices.Equal(now.Sandboxes, said.Sandboxes) && slices.Equal(now.Policies, said.Policies)
		if same && failed == nil && time.Since(last) < m.fleet.period() {
			continue
		}
		said, last = now, time.Now()
		err := m.report(ctx)
		if err != nil && failed == nil && ctx.Err() == nil {
			m.log.Warn("out of touch with the fleet", "error", err)
		}
		failed = err
	}
}

func (m *Member) describe() Report {
	about := m.host.Describe()
	r := Report{Name: about.Name, Version: about.Version, Sandboxes: []string{}, Grace: api.Duration(m.fleet.grace)}
	for _, sb := range m.host.Sandboxes() {
		r.Sandboxes, r.Policies = append(r.Sandboxes, sb.ID), append(r.Policies, sb.Policy)
	}
	r.Policies = slices.Compact(slices.Sorted(slices.Values(r.Policies)))
	r.Sandboxes = r.Sandboxes[:min(len(r.Sandboxes), maxListed)]
	m.mu.Lock()
	r.Orders, r.RulesOrders, r.Error, r.Revoked = m.index, m.current, m.failure, append([]string{}, m.orders.revoked()...)
	m.mu.Unlock()
	r.RulesHash = m.host.Describe().RulesHash // no older than RulesOrders says
	return r
}

// report renews the node's right to use credentials. It writes first and reads
// second: whoever stores a revocation either finds this report and waits for
// the next, or stored it before the read.
func (m *Member) report(ctx context.Context) error {
	began, r := time.Now(), m.describe()
	r.Time = began
	stored, err := m.fleet.store.Put(ctx, encode(nomad.Variable{Path: m.path}, r))
	if err != nil {
		return err
	}
	m.setClock(stored.Time)
	if err := m.read(ctx, nil); err != nil {
		return err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	until := began.Add(m.fleet.grace)
	if !m.hasRules() || time.Now().After(until) {
		return nil
	}
	if m.until = until; m.lapse != nil {
		m.lapse.Stop()
	}
	m.lapse = time.AfterFunc(time.Until(until), m.expire)
	if !m.serving {
		m.serving = true
		m.enforce()
		m.log.Info("in step with the fleet", "rules_hash", m.orders.Rules.Hash)
		m.host.Audit("fleet", "fleet.resume", "caught up with the fleet, so credentials are served")
	}
	return nil
}

func (m *Member) expire() {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.serving && !time.Now().Before(m.until) {
		m.serving = false
		m.enforce()
		m.log.Error("credentials are withheld: " + notCaughtUp)
		m.host.Audit("fleet", "fleet.lapse", notCaughtUp)
	}
}

// RulesDir is Member.Rules for the member that has joined with dir.
func RulesDir(dir string) string { return rulesCache(dir).link() }
