package node

import (
	"crypto/ed25519"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"sync"
	"time"

	"github.com/weirproject/weir/pkg/internal/audit/flowlog"
	"github.com/weirproject/weir/pkg/internal/secrets/broker"
)

const checkpointBucket, checkpointKey = "checkpoints", "flows"

// logSigner is idle in a node that keeps no state.
type logSigner struct {
	key ed25519.PrivateKey

	mu     sync.Mutex
	stored struct {
		// Salt makes the key, with the sealing key. A gateway has only the one, and a copy of the state file only the other.
		Salt string `json:"salt"`
		// Signed is the record that was last signed.
		Signed string `json:"signed,omitempty"`
	}
	// seq is the log's after the last checkpoint.
	seq uint64
}

// signFlowLog comes after openSinks, so that they get the last checkpoint, and before all that logs.
func (n *Node) signFlowLog() error {
	if n.ephemeral {
		return nil
	}
	s := &n.signer
	sealing, err := broker.LoadKey(n.dir)
	if err != nil {
		return err
	}
	if _, err := n.db.Bucket(checkpointBucket).GetJSON(checkpointKey, &s.stored); err != nil {
		return err
	}
	if n.flows.Seq() == 0 {
		s.stored.Signed = "" // a new log continues nothing
	}
	if s.stored.Salt == "" {
		s.stored.Salt = rand.Text()
		if err := n.db.Bucket(checkpointBucket).PutJSON(checkpointKey, s.stored); err != nil {
			n.log.Error("the flow log is not signed, since its key cannot be stored", "error", err)
			return nil
		}
	}
	seed := hmac.New(sha256.New, sealing)
	seed.Write([]byte("weir checkpoint key\x00" + s.stored.Salt))
	s.key = ed25519.NewKeyFromSeed(seed.Sum(nil))
	n.atClose(func() error { n.SignFlowLog(); return nil })
	n.background(func() {
		for tick := time.Tick(flowlog.CheckpointEvery); ; n.SignFlowLog() {
			select {
			case <-n.ctx.Done():
				return
			case <-tick:
			}
		}
	})
	return nil
}

// SignFlowLog writes a checkpoint, if anything has been logged since the last.
func (n *Node) SignFlowLog() {
	s := &n.signer
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.key == nil || n.flows.Flush() != nil || n.flows.Seq() == s.seq {
		return
	}
	before := n.flows.Seq()
	signed, err := n.flows.Checkpoint(s.key, s.stored.Signed)
	if err == nil {
		// If another record has slipped in, it is not signed yet.
		s.stored.Signed, s.seq = signed, before+1
		err = n.db.Bucket(checkpointBucket).PutJSON(checkpointKey, s.stored)
	}
	if err != nil {
		n.log.Error("cannot sign the flow log", "error", err)
	}
}

func (n *Node) publicLogKey() string {
	if n.signer.key == nil {
		return ""
	}
	return base64.StdEncoding.EncodeToString(n.signer.key.Public().(ed25519.PublicKey))
}
