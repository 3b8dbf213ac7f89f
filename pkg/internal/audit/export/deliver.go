package export

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/weirproject/weir/pkg/api"
)

const (
	maxBatch      = 500
	maxBatchBytes = 512 << 10
	sendWithin    = 30 * time.Second

	minRetry, maxRetry = 100 * time.Millisecond, 5 * time.Second

	// settle is how long a connection without acknowledgements must outlive a
	// record before that counts as delivered. Until then a break sends it again.
	settle    = 10 * time.Second
	lookEvery = 250 * time.Millisecond
)

// flight is a batch that was sent and may yet have to be sent again.
type flight struct {
	*batch
	// taken is when the collector's host was first seen to have all of it.
	taken time.Time
}

// deliver sends the spool in order. It returns only for the spool's own errors.
func (s *sink) deliver(ctx context.Context, spool *spool) error {
	_, at := spool.progress()
	var flights []flight
	defer func() {
		_, _ = s.land(spool, flights, 0)
		s.transport.close()
	}()
	for retry := minRetry; ctx.Err() == nil; {
		fed, _ := spool.progress()
		b, err := spool.next(at)
		if err != nil {
			return err
		}
		if b != nil {
			if err = s.send(ctx, b); err == nil {
				b.lines = nil
				at, flights = b.end, append(flights, flight{batch: b})
			}
		}
		if err == nil {
			flights, err = s.land(spool, flights, settle)
		}
		switch {
		case err != nil:
			s.transport.close()
			_, at = spool.progress()
			flights = nil
			pause := retry
			if a, ok := errors.AsType[*answer](err); ok {
				pause = max(pause, a.wait)
			}
			if ctx.Err() == nil {
				s.noteFailure(err)
			}
			sleep(ctx, pause)
			retry = min(2*retry, maxRetry)
		case b != nil:
			if s.failure.Swap(nil) != nil {
				s.operator.Info("delivering again")
			}
			if len(flights) == 0 {
				retry = minRetry
			}
		default:
			s.sent.Store(fed)
			select {
			case <-s.wake:
			case <-ctx.Done():
			case <-time.After(lookEvery):
				if len(flights) == 0 {
					retry = minRetry
				}
			}
		}
	}
	return nil
}

// noteFailure reports the start of an outage, and each other answer of the collector's that comes a minute later.
func (s *sink) noteFailure(err error) {
	text := err.Error()
	_, answered := errors.AsType[*answer](err)
	if was := s.failure.Load(); was != nil && (*was == text || time.Since(s.reported) < time.Minute) {
		return
	}
	s.failure.Store(&text)
	s.operator.Warn("cannot deliver: events wait in the spool", "error", err)
	if s.reported = time.Now(); answered {
		s.report("failing", "", 0, "keeps its events, since "+text)
	}
}

// land releases the batches that count as delivered, and returns the others.
func (s *sink) land(spool *spool, flights []flight, after time.Duration) ([]flight, error) {
	stream, unsure := s.transport.(unacknowledged)
	var waiting int64
	if unsure {
		drained, err := stream.drained()
		if err != nil {
			return nil, err
		}
		for i := range flights {
			if waiting += flights[i].bytes; drained && flights[i].taken.IsZero() {
				flights[i].taken = time.Now()
			}
		}
	}
	for len(flights) > 0 {
		f := flights[0]
		// A small spool cannot afford the wait: it must not fill while the collector works.
		if unsure && (f.taken.IsZero() || time.Since(f.taken) < after) && waiting < spool.size/8 {
			break
		}
		spool.release(f.batch)
		waiting, flights = waiting-f.bytes, flights[1:]
	}
	return flights, nil
}

// send returns nil once each record has been either taken or rejected for good.
func (s *sink) send(ctx context.Context, b *batch) error {
	records := make([]record, 0, len(b.lines))
	for _, line := range b.lines {
		if ev := new(api.Event); json.Unmarshal(line, ev) == nil {
			records = append(records, record{ev, s.format(nil, ev, line)})
		}
	}
	var lost rejection
	var last uint64
	// Halving finds the records that the collector objects to, and gets the others through.
	var try func([]record) error
	try = func(records []record) error {
		if len(records) == 0 {
			return nil
		}
		ctx, cancel := context.WithTimeout(ctx, sendWithin)
		defer cancel()
		err := s.transport.send(ctx, records)
		r, rejected := errors.AsType[*rejection](err)
		// A record is given up only if the collector takes a sound one between two refusals of it.
		if rejected && r.answer != nil && len(records) == 1 {
			if err := s.sendProbe(ctx); err != nil {
				return err
			}
			err = s.transport.send(ctx, records)
			r, rejected = errors.AsType[*rejection](err)
		}
		switch half := len(records) / 2; {
		case !rejected:
			return err
		case r.some == 0 && half > 0:
			if err := try(records[:half]); err != nil {
				return err
			}
			return try(records[half:])
		case slices.ContainsFunc(records, func(r record) bool { return !isReport(r.event) }):
			// A report of a rejected report would never end.
			lost.why, lost.some, last = r.why, lost.some+max(r.some, 1), records[len(records)-1].event.Seq
		}
		return nil
	}
	err := try(records)
	if err == nil && lost.some > 0 {
		s.operator.Error("events were rejected", "count", lost.some, "error", lost.why)
		s.report("rejected", "", lost.some, fmt.Sprintf("lost %d events with seq up to %d: %s", lost.some, last, lost.why))
	}
	return err
}
