// Package demo is a guided tour: a real sandbox, made-up keys, and an origin
// that tells what it got. Each claim is checked before it is printed. The tour
// uses only the public client, and must not know how Weir does its work.
package demo

import (
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"

	"github.com/vishvananda/netlink"

	"github.com/weirproject/weir/pkg/internal/secrets/ca"
)

const (
	paymentsHost = "api.payments.example"
	storageHost  = "reports.s3.example"
	strangerHost = "paste.example"
)

// shownRules are what the tour prints. hiddenRules only lead to its origin.
const shownRules = `credential "token" "payments" {
  env    = "PAYMENTS_KEY"
  hosts  = ["` + paymentsHost + `"]
  secret = file("payments-key")
}
credential "aws" "reports" {
  hosts             = ["` + storageHost + `"]
  access_key_id     = file("aws-id")
  secret_access_key = file("aws-secret")
}
policy "billing" {
  credentials = ["payments", "reports"]
  allow "payments" { hosts = ["` + paymentsHost + `"] }
  allow "reports"  { hosts = ["` + storageHost + `"] }
}
`

const hiddenRules = `upstream "demo" {
  hosts    = ["**.example"]
  networks = ["127.0.0.80/32"]
  ca_file  = "origin-ca.pem"
}
`

// keys are the "real" ones. They are random, and good only at the demo's origin.
type keys struct{ payments, awsID, awsSecret string }

func newKeys() keys {
	var secret [30]byte
	_, _ = rand.Read(secret[:]) // never fails
	return keys{"sk_live_" + rand.Text(), "AKIA" + rand.Text()[:16], base64.StdEncoding.EncodeToString(secret[:])}
}

// Stage is the demo's small world: its files, its origin and its name server.
type Stage struct {
	// Rules and FlowLog are paths for the node that the tour is to use.
	Rules, FlowLog string

	keys   keys
	origin *origin
}

// Isolated reports whether this process's network has nothing but a loopback device.
func Isolated() bool {
	links, err := net.Interfaces()
	for _, link := range links {
		// Some kernels give every namespace a few tunnel devices, which are down.
		if link.Flags&net.FlagLoopback == 0 && link.Flags&net.FlagUp != 0 {
			return false
		}
	}
	return err == nil
}

// NewStage sets the stage, with its files in dir. The process must be Isolated.
func NewStage(dir string) (*Stage, error) {
	if !Isolated() {
		return nil, errors.New("the demo must have a network namespace of its own")
	}
	lo, err := netlink.LinkByName("lo")
	if err == nil {
		err = netlink.LinkSetUp(lo)
	}
	if err != nil {
		return nil, fmt.Errorf("the demo's loopback device: %w", err)
	}
	ca, err := ca.New()
	if err != nil {
		return nil, err
	}
	s := &Stage{Rules: filepath.Join(dir, "demo.hcl"), FlowLog: filepath.Join(dir, "flows.jsonl"), keys: newKeys()}
	for name, text := range map[string]string{
		"demo.hcl": shownRules + hiddenRules, "origin-ca.pem": string(ca.PEM()),
		"payments-key": s.keys.payments, "aws-id": s.keys.awsID, "aws-secret": s.keys.awsSecret,
	} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			return nil, err
		}
	}
	s.origin, err = startOrigin(s.keys, ca)
	return s, err
}

// Close stops the origin.
func (s *Stage) Close() error { return s.origin.close() }
