package flowlog

import (
	"bufio"
	"bytes"
	"crypto/ed25519"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/weirproject/weir/pkg/api"
)

type audit struct {
	First, Last Link
	Torn        bool
	gaps        []api.FlowGap
	gapCount    int
	expected    Link // zero once it has been seen
	signatures  signatures
}

// Verify checks that the files, oldest first, hold one unbroken chain, and
// that it has the record expect (SEQ:HASH, or ""). With a key, the chain must be signed by it.
// The error names the first break.
func Verify(files []string, expect string, key ed25519.PublicKey) (proof api.FlowProof, err error) {
	p := audit{signatures: signatures{key: key}}
	if expect != "" {
		if p.expected, err = parseLink(expect); err != nil {
			return proof, err
		}
	}
	for _, name := range files {
		if p.Torn {
			return proof, fmt.Errorf("%s: the file before it ends within a record", name)
		}
		if err := p.verifyFile(name); err != nil {
			return proof, err
		}
	}
	if p.expected != (Link{}) {
		return proof, fmt.Errorf("records %d to %d do not have %s among them: the log was cut short or rewritten", p.First.Seq, p.Last.Seq, expect)
	}
	if key != nil {
		if err := p.signatures.end(p.Last); err != nil {
			return proof, err
		}
	}
	return api.FlowProof{
		Signed: p.signatures.upTo,
		First:  p.First.Seq, Last: p.Last.Seq, Hash: strings.Trim(string(p.Last.Hash[:]), "\x00"), Torn: p.Torn,
		GapCount: p.gapCount, Gaps: p.gaps,
	}, nil
}

func (p *audit) verifyFile(name string) error {
	f, err := os.Open(name)
	if err != nil {
		return err
	}
	defer f.Close()
	r := bufio.NewReaderSize(f, 64<<10)
	for n := 1; ; n++ {
		line, err := readLine(r)
		if errors.Is(err, io.EOF) {
			p.Torn = len(line) > 0
			if _, whole := unseal(line); !whole {
				return nil
			}
			p.Torn, err = false, nil
		}
		if err == nil {
			err = p.add(line)
		}
		if err != nil {
			return fmt.Errorf("%s:%d: %w", name, n, err)
		}
		if p.Last == p.expected {
			p.expected = Link{}
		}
	}
}

func (p *audit) add(line []byte) error {
	s, ok := unseal(line)
	if !ok {
		return errors.New("this line is not a chained record: it was added or edited")
	}
	before := p.Last
	if before.Seq == 0 && s.prev != nil {
		before = Link{s.Seq - 1, [hashLen]byte(s.prev)}
	}
	switch {
	case s.Seq == before.Seq+2:
		return fmt.Errorf("record %d is missing", s.Seq-1)
	case s.Seq > before.Seq+1:
		return fmt.Errorf("records %d to %d are missing", before.Seq+1, s.Seq-1)
	case s.Seq <= before.Seq:
		return fmt.Errorf("record %d comes after record %d", s.Seq, before.Seq)
	case before.next(s.covered) != s.Link:
		return fmt.Errorf("record %d does not match its hash: it was edited", s.Seq)
	}
	if p.First.Seq == 0 {
		p.First = s.Link
	}
	p.Last = s.Link
	if p.noteGap(line); p.signatures.key == nil {
		return nil
	}
	return p.signatures.add(p.First, s.Link, line)
}

// maxGaps is how many gaps a proof lists: the latest.
const maxGaps = 100

func (p *audit) noteGap(line []byte) {
	var ev api.Event
	if !bytes.Contains(line, []byte(`"action":"`+actionGap+`"`)) || json.Unmarshal(line, &ev) != nil || ev.Kind != api.KindControl || ev.Action != actionGap {
		return
	}
	if p.gapCount++; len(p.gaps) == maxGaps {
		p.gaps = p.gaps[1:]
	}
	p.gaps = append(p.gaps, api.FlowGap{Seq: ev.Seq, Time: ev.Time, Count: ev.Count, Detail: ev.Detail})
}
