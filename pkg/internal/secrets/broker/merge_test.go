package broker

import (
	"strings"
	"testing"
)

// forwarding is a Store whose writes go somewhere else as well, or instead.
type forwarding struct {
	Store
	put func(key string, value []byte) error
}

func (f forwarding) Put(key string, value []byte) error { return f.put(key, value) }

func TestTwoBrokersShareWhatTheyMint(t *testing.T) {
	disk, key := &memory{}, WithKey([]byte("one key for both"))
	var current, draining *Broker
	current = NewBroker(forwarding{disk, func(key string, value []byte) error {
		_ = disk.Put(key, value)
		return draining.Merge(key, value, false)
	}}, key)
	draining = NewBroker(forwarding{disk, func(key string, value []byte) error { return current.Merge(key, value, true) }}, key)
	g := twoTools(t, mintBlock)
	guests := []*guest{g.on(current, "first"), g.on(draining, "first")}

	secrets := map[string]string{}
	for i, minter := range guests {
		secret := mintedToken + strings.Repeat("x", i)
		reply := must(minter.mintCall("/sessions").answer(201, `{"token":"`+secret+`"}`, asJSON))
		secrets[jsonField(reply, "token")] = secret
	}
	for _, user := range append(guests, g.on(NewBroker(disk, key), "first")) {
		for placeholder, secret := range secrets {
			same(t, "the token sent", user.bearer("pay.test", placeholder), secret)
			same(t, "held", user.broker.holdsSecret(secret), true)
		}
	}

	t.Setenv("WEIR_TEST_PAY", payKey)
	g.credentials = must(decode(t, strings.Replace(fromEnvironment, `"pay"`, `"added"`, 1)))
	same(t, "the placeholder after a reload", g.on(current, "first").env("PAY"), g.on(draining, "first").env("PAY"))
}

func TestReopenLeavesOutOnlyWhatCannotBeHad(t *testing.T) {
	g := twoTools(t)
	added := must(decode(t, strings.NewReplacer(`"pay"`, `"added"`, `"PAY"`, `"ADDED"`).Replace(fromEnvironment)))
	w := must(NewBroker(g.broker.store).Reopen(t.Context(), "first", append(added, g.credentials...)))
	if err := w.Missing(); err == nil || !strings.Contains(err.Error(), `credential "added"`) {
		t.Errorf("missing: %v", err)
	}
	same(t, "the other's key", (&guest{w, t, nil}).bearer("pay.test", g.env("PAY")), payKey)
}
