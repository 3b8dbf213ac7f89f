package flowlog

import (
	"bytes"
	"crypto/ed25519"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/weirproject/weir/pkg/api"
)

const (
	// ActionCheckpoint is that of a record which signs the chain so far.
	ActionCheckpoint = "log.checkpoint"
	// CheckpointEvery is how long a record may stay unsigned.
	CheckpointEvery = time.Minute
	// maxUnsigned leaves time for a slow disk.
	maxUnsigned = 3 * CheckpointEvery
	// recentLinks is more than the records that can come between a checkpoint and the one that it signs.
	recentLinks = 1 << 17
)

// String returns the link as SEQ:HASH, or "" for the zero one.
func (l Link) String() string {
	if l.Seq == 0 {
		return ""
	}
	return fmt.Sprintf("%d:%s", l.Seq, l.Hash[:])
}

func parseLink(text string) (l Link, err error) {
	seq, hash, _ := strings.Cut(text, ":")
	if l.Seq, err = strconv.ParseUint(seq, 10, 64); err != nil || len(hash) != hashLen {
		return Link{}, errors.New("a record is written SEQ:HASH")
	}
	copy(l.Hash[:], hash)
	return l, nil
}

// signed is the text of which a checkpoint holds the signature.
func signed(ev *api.Event) []byte {
	return fmt.Appendf(nil, "weir checkpoint 1\n%s\n%s\n%s\n%s\n", ev.Node, ev.Time.UTC().Format(timeLayout), ev.Checkpoint, ev.PreviousCheckpoint)
}

// Checkpoint signs all that has been recorded, and returns the record that it has signed
// once that is on disk. Previous is what it last returned: naming that shows a rewriting
// of the log which has left the earlier checkpoints out.
func (l *Log) Checkpoint(key ed25519.PrivateKey, previous string) (string, error) {
	if err := l.Flush(); err != nil {
		return "", err
	}
	l.mu.Lock()
	head := l.head
	l.mu.Unlock()
	ev := &api.Event{
		Kind: api.KindControl, Verdict: api.VerdictAllow, Actor: "weir", Action: ActionCheckpoint,
		Node: l.node, Time: time.Now(), Checkpoint: head.String(), PreviousCheckpoint: previous,
	}
	ev.Signature = base64.StdEncoding.EncodeToString(ed25519.Sign(key, signed(ev)))
	l.Record(ev)
	return ev.Checkpoint, errors.Join(l.Flush(), l.Sync())
}

// ParseKey reads a node's public key, which is in base64.
func ParseKey(text string) (ed25519.PublicKey, error) {
	key, err := base64.StdEncoding.DecodeString(strings.TrimSpace(text))
	if err != nil || len(key) != ed25519.PublicKeySize {
		return nil, errors.New("that is not a node's public key, as `weir flows key` prints it")
	}
	return key, nil
}

// signatures checks the checkpoints of a chain as it is read.
type signatures struct {
	key    ed25519.PublicKey
	recent []Link
	// sound has each record that a checkpoint has signed, and upTo is the last of them.
	sound map[Link]bool
	upTo  uint64
	// loose is the first record after the last checkpoint, or nil.
	loose []byte
}

func (s *signatures) add(first, link Link, line []byte) error {
	if s.recent == nil {
		s.recent, s.sound = make([]Link, recentLinks), map[Link]bool{}
	}
	s.recent[link.Seq%recentLinks] = link
	var ev api.Event
	if !bytes.Contains(line, []byte(`"action":"`+ActionCheckpoint+`"`)) || json.Unmarshal(line, &ev) != nil || ev.Action != ActionCheckpoint {
		if s.loose == nil {
			s.loose = bytes.Clone(line)
		}
		return nil
	}
	signature, _ := base64.StdEncoding.DecodeString(ev.Signature) // an empty one does not verify
	covered, _ := parseLink(ev.Checkpoint)
	previous, _ := parseLink(ev.PreviousCheckpoint)
	switch {
	case !ed25519.Verify(s.key, signed(&ev), signature):
		return fmt.Errorf("the checkpoint %d was not signed with this key: the log was rewritten, or is another node's", link.Seq)
	case covered.Seq >= first.Seq && s.recent[covered.Seq%recentLinks] != covered:
		return fmt.Errorf("record %d is not the one that the node signed: the log was rewritten between records %d and %[1]d", covered.Seq, s.upTo+1)
	case previous.Seq >= first.Seq && !s.sound[previous]:
		return fmt.Errorf("the node's checkpoint of record %d is missing: the log was rewritten", previous.Seq)
	}
	s.sound[covered], s.upTo, s.loose = true, covered.Seq, nil
	return nil
}

// end refuses a chain that should have been signed further by now.
func (s *signatures) end(last Link) error {
	var ev api.Event
	switch {
	case s.upTo == 0:
		return errors.New("the log has no checkpoint: it was rewritten, or no daemon that signs has written it")
	case s.loose != nil && (json.Unmarshal(s.loose, &ev) != nil || time.Since(ev.Time).Abs() > maxUnsigned):
		return fmt.Errorf("records %d to %d are not signed: they were rewritten, or the log was copied or its daemon killed before their checkpoint", ev.Seq, last.Seq)
	}
	return nil
}
