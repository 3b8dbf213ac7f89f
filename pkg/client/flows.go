package client

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/weirproject/weir/pkg/api"
)

// Flows calls each for the records of the flow log that q asks for, oldest
// first. record is the event as it stands in the log, with its hash. A query
// that follows the log goes on through an upgrade, and ends when the daemon stops.
func (c *Client) Flows(ctx context.Context, q api.FlowQuery, each func(ev api.Event, record []byte) error) error {
	resp, err := c.openFlows(ctx, q)
	for err == nil {
		var refused error
		broken := c.readFlows(resp, func(ev api.Event, record []byte) error {
			q.After, q.Last = ev.Seq, 0
			refused = each(ev, record)
			return refused
		})
		if !q.Follow || refused != nil || c.reconnect < 0 || pause(ctx, lastPause) != nil {
			return broken
		}
		if resp, err = c.openFlows(ctx, q); unreachable(err) || interrupted(err) {
			return broken
		}
	}
	return err
}

func (c *Client) openFlows(ctx context.Context, q api.FlowQuery) (*http.Response, error) {
	query := url.Values{"sandbox": q.Sandboxes, "kind": q.Kinds, "verdict": q.Verdicts, "reason": q.Reasons, "rule": q.Rules, "host": q.Hosts}
	query["credential"], query["tag"], query["process"] = q.Credentials, q.Tags, q.Processes
	if q.Text != "" {
		query.Set("text", q.Text)
	}
	if q.Before != 0 {
		query.Set("before", strconv.FormatUint(q.Before, 10))
	}
	if !q.Until.IsZero() {
		query.Set("until", q.Until.Format(time.RFC3339Nano))
	}
	if q.Owner != "" {
		query.Set("owner", q.Owner)
	}
	query.Set("severity", q.Severity)
	query.Set("id", q.ID)
	query.Set("after", strconv.FormatUint(q.After, 10))
	query.Set("last", strconv.Itoa(q.Last))
	query.Set("follow", strconv.FormatBool(q.Follow))
	if !q.Since.IsZero() {
		query.Set("since", q.Since.Format(time.RFC3339Nano))
	}
	return c.send(ctx, http.MethodGet, route("flows")+"?"+query.Encode(), nil, nil)
}

func (c *Client) readFlows(resp *http.Response, each func(ev api.Event, record []byte) error) (err error) {
	defer resp.Body.Close()
	for records := json.NewDecoder(resp.Body); ; {
		var (
			record json.RawMessage
			ev     api.Event
		)
		if err = records.Decode(&record); err == nil {
			err = json.Unmarshal(record, &ev)
		}
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return fmt.Errorf("the flow log from %s broke off: %w", c.address, err)
		}
		if err := each(ev, record); err != nil {
			return err
		}
	}
}

// VerifyFlows has the daemon check its flow log's hash chain. expect, unless
// empty, is the SEQ:HASH of a record that must be in it.
func (c *Client) VerifyFlows(ctx context.Context, expect string) (api.FlowProof, error) {
	return call[api.FlowProof](ctx, c, http.MethodGet, route("flows", "verify")+"?expect="+url.QueryEscape(expect), nil)
}

// VerifySignedFlows is VerifyFlows, and also checks the log's checkpoints with a node's public key.
func (c *Client) VerifySignedFlows(ctx context.Context, expect, key string) (api.FlowProof, error) {
	return call[api.FlowProof](ctx, c, http.MethodGet, route("flows", "verify")+"?"+url.Values{"expect": {expect}, "key": {key}}.Encode(), nil)
}

// Report sums up what a sandbox has done, also one that has ended.
func (c *Client) Report(ctx context.Context, id string) (api.Report, error) {
	return call[api.Report](ctx, c, http.MethodGet, route("sandboxes", id, "report"), nil)
}

// HoldOutcome says what has become of a held request, for a caller whose answer got no reply.
func (c *Client) HoldOutcome(ctx context.Context, id string) (api.HoldOutcome, error) {
	return call[api.HoldOutcome](ctx, c, http.MethodGet, route("approvals", id, "outcome"), nil)
}
