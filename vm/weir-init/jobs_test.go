package main

import (
	"bytes"
	"math/rand/v2"
	"strconv"
	"testing"

	"github.com/weirproject/weir/pkg/api"
)

func listedJob(t *jobTable, detached bool) *job {
	j := &job{table: t, about: api.Command{Detached: detached}}
	t.add(j)
	return j
}

func readKept(j *job, after uint64) (cut int, kept []byte) {
	j.follow(after, false, nil, func(kind api.FrameKind, payload []byte) {
		if kind == api.FrameCut {
			cut, _ = strconv.Atoi(string(payload))
		} else if kind != api.FrameExit {
			kept = append(kept, payload...)
		}
	})
	return cut, kept
}

func TestWhatIsKeptIsTheEndOfTheOutput(t *testing.T) {
	random, j := rand.NewChaCha8([32]byte{16}), listedJob(&jobTable{}, true)
	r := rand.New(random)
	var all []byte
	for i := range 2000 {
		piece := make([]byte, 1+r.IntN(1<<r.IntN(16)))
		_, _ = random.Read(piece)
		all = append(all, piece...)
		j.emit(api.FrameStdout+api.FrameKind(r.IntN(2)), piece)
		if j.output.cost > api.MaxDetachedOutput {
			t.Fatalf("it keeps %d bytes", j.output.cost)
		}
		if after := r.IntN(len(all)); i%50 == 0 {
			if cut, kept := readKept(j, uint64(after)); !bytes.Equal(kept, all[after+cut:]) {
				t.Fatalf("after %d of %d bytes, %d were cut and %d kept", after, len(all), cut, len(kept))
			}
		}
	}
	if cut, kept := readKept(j, 0); cut == 0 || len(kept) < api.MaxDetachedOutput/2 {
		t.Errorf("%d bytes were cut and %d kept", cut, len(kept))
	}
}

func TestOtherCommandsSpareAQuietDetachedOne(t *testing.T) {
	table, piece := &jobTable{}, make([]byte, api.MaxFrame)
	quiet := listedJob(table, true)
	quiet.emit(api.FrameStdout, []byte("result"))
	quiet.finish(api.GuestExit{Code: 3})
	for i := range 20 + 3*api.KeptAttached {
		j := listedJob(table, i < 20)
		for range 16 {
			j.emit(api.FrameStdout, piece)
		}
		j.finish(api.GuestExit{})
	}
	sum := 0
	for _, j := range table.jobs {
		sum += j.output.cost
	}
	if sum != table.cost || sum > api.MaxKeptOutput || len(table.jobs) != 1+20+api.KeptAttached {
		t.Errorf("%d commands keep %d bytes, counted as %d", len(table.jobs), sum, table.cost)
	}
	if _, kept := readKept(table.jobs[0], 0); string(kept) != "result" {
		t.Errorf("the first has %.20q", kept)
	}
}

func TestATerminalsModesOutlastItsOutput(t *testing.T) {
	j := listedJob(&jobTable{}, false)
	j.output.modes = map[string]string{}
	j.emit(api.FrameStdout, []byte("\x1b[?25h\x1b[?1049h\x1b[?25l"))
	for range 3 {
		j.emit(api.FrameStdout, make([]byte, api.MaxFrame))
	}
	if got := string(j.output.restoreModes()); got != "\x1b[?1049h\x1b[?25l" {
		t.Errorf("%q", got)
	}
}
