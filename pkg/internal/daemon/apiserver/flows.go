package apiserver

import (
	"cmp"
	"crypto/ed25519"
	"errors"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/audit/flowlog"
)

func init() {
	routes = append(routes, route{
		method: http.MethodGet, path: "/v1/flows", name: "Flows", scope: byOwner, roles: viewers,
		summary: "Read the flow log, one record a line, oldest first.",
		query: map[string]string{
			"sandbox": "A sandbox's id, the start of it, or its name, also after its end. May be repeated, like kind, verdict, reason, rule and host.",
			"kind":    "A kind of event.", "verdict": "A verdict.", "reason": "A reason.", "rule": "A rule's name.",
			"host": "A host pattern, as in rules.", "severity": "The lowest severity.", "id": "A flow's id.",
			"credential": "A credential's name. May be repeated, like tag and process.", "tag": "A tag's key, or KEY=VALUE.",
			"process": "A program's path, or its last element.", "until": "The time from which to leave records out, in RFC 3339.",
			"text": "Words that must all occur.", "before": "Leave out the records from this seq on.",
			"owner": "An owner, such as user:NAME or token:NAME. A developer is given only their own records.",
			"since": "The earliest time, in RFC 3339.", "after": "Leave out the records up to this seq.",
			"last": "Leave out all but so many of the records that are there already.", "follow": "true waits for new records.",
		},
		out: bodyType[FlowRecord](), outMedia: "application/x-ndjson", status: http.StatusOK, serve: serveFlows,
	})
	add(route{
		method: http.MethodGet, path: "/v1/flows/verify", name: "VerifyFlows", roles: viewers,
		summary: "Check the flow log's hash chain. A break in it is a 409.",
		query:   map[string]string{"expect": "The SEQ:HASH of a record that must be in the chain.", "key": "A node's public key, by which the chain must be signed."},
	}, func(c *call, _ none) (proof api.FlowProof, err error) {
		path, err := c.node.ReadableFlowLog()
		if err != nil {
			return proof, err
		}
		var key ed25519.PublicKey
		if text := c.r.URL.Query().Get("key"); text != "" {
			if key, err = flowlog.ParseKey(text); err != nil {
				return proof, failure(http.StatusBadRequest, "%v", err)
			}
			c.node.SignFlowLog()
		}
		if proof, err = flowlog.Verify(flowlog.Files(path), c.r.URL.Query().Get("expect"), key); err != nil {
			return proof, failure(http.StatusConflict, "%v", err)
		}
		return proof, nil
	})
}

// loggedSandbox is ownSandbox, also for one that has ended.
var loggedSandbox = &scope{"sandbox", func(c *call, text string) (string, error) {
	report, err := c.node.Report(c.ctx, c.who.Owner, text)
	return report.ID, err
}}

func init() {
	add(route{method: http.MethodGet, path: "/v1/sandboxes/{id}/report", name: "Report", scope: loggedSandbox, roles: viewers,
		summary: "Sum up from the flow log what a sandbox has done, also one that has ended"},
		func(c *call, _ none) (api.Report, error) { return c.node.Report(c.ctx, c.who.Owner, c.id()) })
}

// FlowRecord describes a line of the flow log: an event and its links in the hash chain.
type FlowRecord struct {
	api.Event
	Prev string `json:"prev,omitempty"`
	Hash string `json:"hash"`
}

func serveFlows(c *call) error {
	q, err := flowQuery(c.r.URL.Query())
	if err != nil {
		return failure(http.StatusBadRequest, "%v", err)
	}
	path, err := c.node.ReadableFlowLog()
	if err != nil {
		return err
	}
	q.Owner = cmp.Or(c.who.Owner, q.Owner)
	for i, text := range q.Sandboxes {
		if q.Sandboxes[i], err = c.node.LoggedSandbox(c.ctx, q.Owner, text); err != nil {
			return failure(http.StatusBadRequest, "%v", err)
		}
	}
	c.Header().Set("Content-Type", "application/x-ndjson")
	c.WriteHeader(http.StatusOK)
	reply := http.NewResponseController(c)
	if q.Follow {
		_ = reply.Flush()
	}
	return flowlog.Select(c.ctx, path, q, func(line []byte) error {
		_, _ = c.Write(line)
		if _, err := c.Write([]byte("\n")); err != nil || !q.Follow {
			return err
		}
		return reply.Flush()
	})
}

func flowQuery(v url.Values) (q api.FlowQuery, err error) {
	q.FlowFilter = api.FlowFilter{
		Sandboxes: v["sandbox"], Kinds: v["kind"], Verdicts: v["verdict"], Reasons: v["reason"], Rules: v["rule"],
		Hosts: v["host"], Severity: v.Get("severity"), ID: v.Get("id"), Owner: v.Get("owner"),
		Credentials: v["credential"], Tags: v["tag"], Processes: v["process"], Text: v.Get("text"),
	}
	var problems [6]error
	q.After, problems[0] = strconv.ParseUint(cmp.Or(v.Get("after"), "0"), 10, 64)
	q.Last, problems[1] = strconv.Atoi(cmp.Or(v.Get("last"), "0"))
	q.Follow, problems[2] = strconv.ParseBool(cmp.Or(v.Get("follow"), "false"))
	if v.Has("since") {
		q.Since, problems[3] = time.Parse(time.RFC3339, v.Get("since"))
	}
	if v.Has("until") {
		q.Until, problems[4] = time.Parse(time.RFC3339, v.Get("until"))
	}
	q.Before, problems[5] = strconv.ParseUint(cmp.Or(v.Get("before"), "0"), 10, 64)
	return q, errors.Join(errors.Join(problems[:]...), flowlog.Check(q))
}
