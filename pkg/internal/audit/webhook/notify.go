// Package webhook tells approvers of held requests, by signed webhooks. It
// never slows traffic, and must not know how a request is held or answered.
package webhook

import (
	"bytes"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/secrets/source"
)

const (
	// MaxWaiting is how many notices may wait for one webhook. Past it, a
	// notice is dropped and logged, and its request stays held.
	MaxWaiting = 1024
	// senders is how many notices are on their way to one webhook at a time.
	senders     = 4
	sendTimeout = 10 * time.Second
	firstRetry  = 500 * time.Millisecond
	lastRetry   = 30 * time.Second
)

// Webhook describes one receiver.
type Webhook struct {
	Name string
	// URL is a reference, since Slack's URLs are secrets.
	URL *source.Ref
	// Secret signs each notice. It may be nil.
	Secret *source.Ref
	Format string
	// RootCAs is nil for the host's.
	RootCAs *x509.CertPool
}

// Notifier sends to a set of webhooks.
type Notifier struct {
	queues []*queue
	stop   context.CancelFunc
	wg     sync.WaitGroup
}

type queue struct {
	Webhook
	node    string
	log     hclog.Logger
	held    func(id string) bool
	client  *http.Client
	waiting chan api.Approval
}

// Check reads the webhook's secrets, and says what is wrong with them.
func (w Webhook) Check(ctx context.Context) error {
	if _, _, err := w.read(ctx); err != nil {
		return fmt.Errorf("webhook %q: %w", w.Name, err)
	}
	return nil
}

// CheckURL says why a notice cannot go to an address. It does not quote it.
func CheckURL(address string) error {
	u, err := url.Parse(address)
	if err != nil || u.Hostname() == "" || u.Scheme != "https" && u.Scheme != "http" {
		return errors.New("the url must begin with https:// or http://")
	}
	return nil
}

func (w Webhook) read(ctx context.Context) (address string, key []byte, err error) {
	raw, err := w.URL.Read(ctx)
	if err == nil {
		err = CheckURL(string(raw))
	}
	if err != nil || w.Secret == nil {
		return string(raw), nil, err
	}
	if key, err = w.Secret.Read(ctx); err != nil {
		return "", nil, err
	}
	if encoded, ok := strings.CutPrefix(string(key), "whsec_"); ok {
		if key, err = base64.StdEncoding.DecodeString(encoded); err != nil {
			return "", nil, errors.New("a secret that begins with whsec_ must go on in base64")
		}
	}
	return string(raw), key, nil
}

// Start begins to send. A notice is retried for as long as held says that its
// request still waits.
func Start(node string, hooks []Webhook, held func(id string) bool, log hclog.Logger) *Notifier {
	ctx, stop := context.WithCancel(context.Background())
	n := &Notifier{stop: stop}
	for _, hook := range hooks {
		q := &queue{
			Webhook: hook, node: node, held: held, log: log.With("webhook", hook.Name),
			waiting: make(chan api.Approval, MaxWaiting),
			client: &http.Client{
				Timeout: sendTimeout,
				// A redirect would take a signed notice to an address that nobody configured.
				CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
				Transport: &http.Transport{
					Proxy: http.ProxyFromEnvironment, IdleConnTimeout: time.Minute,
					TLSClientConfig: &tls.Config{RootCAs: hook.RootCAs},
				},
			},
		}
		n.queues = append(n.queues, q)
		for range senders {
			n.wg.Go(func() { q.run(ctx) })
		}
	}
	return n
}

// Held announces a held request. It does not block.
func (n *Notifier) Held(a api.Approval) {
	for _, q := range n.queues {
		select {
		case q.waiting <- a:
		default:
			q.log.Warn("a notice was dropped, since too many are waiting", "approval", a.ID)
		}
	}
}

// Close stops sending.
func (n *Notifier) Close() {
	n.stop()
	n.wg.Wait()
	for _, q := range n.queues {
		q.client.CloseIdleConnections()
	}
}

func (q *queue) run(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case a := <-q.waiting:
			q.deliver(ctx, a)
		}
	}
}

func (q *queue) deliver(ctx context.Context, a api.Approval) {
	body, err := formats[q.Format](q.node, a)
	if err != nil {
		q.log.Error("cannot write a notice", "approval", a.ID, "error", err)
		return
	}
	for pause := firstRetry; ; pause = min(2*pause, lastRetry) {
		again, err := q.send(ctx, a.ID, body)
		if err == nil || ctx.Err() != nil {
			return
		}
		q.log.Warn("a notice was not delivered", "approval", a.ID, "error", err, "retry", again)
		if !again {
			return
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
		if !q.held(a.ID) {
			return
		}
	}
}

// send makes one attempt, and says whether another could do better.
func (q *queue) send(ctx context.Context, id string, body []byte) (again bool, err error) {
	address, key, err := q.read(ctx)
	if err != nil {
		return true, err
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, address, bytes.NewReader(body))
	if err != nil {
		return false, withoutURL(err)
	}
	now := strconv.FormatInt(time.Now().Unix(), 10)
	req.Header.Set("Content-Type", "application/json")
	req.Header.Set("User-Agent", "weir")
	req.Header.Set("Webhook-Id", id)
	req.Header.Set("Webhook-Timestamp", now)
	if key != nil {
		req.Header.Set("Webhook-Signature", signature(key, id, now, body))
	}
	resp, err := q.client.Do(req)
	if err != nil {
		return true, withoutURL(err)
	}
	defer resp.Body.Close()
	_, _ = io.CopyN(io.Discard, resp.Body, 64<<10) // so that the connection is used again
	code := resp.StatusCode
	if code/100 == 2 {
		return false, nil
	}
	return code >= 500 || code == http.StatusTooManyRequests || code == http.StatusRequestTimeout,
		fmt.Errorf("the receiver answered %d", code)
}

// signature follows the Standard Webhooks specification.
func signature(key []byte, id, timestamp string, body []byte) string {
	mac := hmac.New(sha256.New, key)
	mac.Write([]byte(id + "." + timestamp + "."))
	mac.Write(body)
	return "v1," + base64.StdEncoding.EncodeToString(mac.Sum(nil))
}

func withoutURL(err error) error {
	if failed, ok := errors.AsType[*url.Error](err); ok {
		return failed.Err
	}
	return err
}
