package test

import (
	"bufio"
	"crypto/sha256"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/test/internal/lab"
)

// eachPairOfVersions calls f with each version of the guest's against each of an origin's.
func eachPairOfVersions(t *testing.T, l *lab.Lab, s *lab.Sandbox, handler http.Handler, f func(*testing.T, *http.Client, *lab.Origin)) {
	origins := []*lab.Origin{l.Origin("old.example.com", handler, lab.HTTP1), l.Origin("new.example.com", handler)}
	eachHTTPVersion(t, s, func(t *testing.T, client *http.Client) {
		for _, origin := range origins {
			t.Run(origin.Name, func(t *testing.T) { f(t, client, origin) })
		}
	})
}

// Each side waits for the other's last line, so a byte that is held back stops the test.
func TestStreamsRunBothWaysAtOnce(t *testing.T) {
	l, s := webLab(t)
	eachPairOfVersions(t, l, s, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		control := http.NewResponseController(w)
		_ = control.EnableFullDuplex()
		w.Header().Set("Content-Type", "text/event-stream")
		w.Header().Set("Trailer", "Heard")
		_ = control.Flush()
		for lines := bufio.NewScanner(r.Body); lines.Scan(); {
			_, _ = fmt.Fprintf(w, "data: %s\n", lines.Text())
			_ = control.Flush()
		}
		w.Header().Set("Heard", r.Trailer.Get("Said"))
	}), func(t *testing.T, client *http.Client, origin *lab.Origin) {
		from, to := io.Pipe()
		req, _ := http.NewRequest("POST", "https://"+origin.Name+"/", from)
		req.Trailer, req.ContentLength = http.Header{"Said": {"all"}}, -1
		resp, err := client.Do(req)
		if err != nil {
			t.Fatal(err)
		}
		defer resp.Body.Close()
		lines := bufio.NewReader(resp.Body)
		for i := range 5 {
			_, _ = fmt.Fprintf(to, "line %d\n", i)
			if line, err := lines.ReadString('\n'); line != fmt.Sprintf("data: line %d\n", i) {
				t.Fatalf("got %q, %v", line, err)
			}
		}
		_ = to.Close()
		if _, err := io.ReadAll(lines); err != nil || resp.Trailer.Get("Heard") != "all" {
			t.Errorf("the trailers are %v, %v", resp.Trailer, err)
		}
	})
}

type countingReader struct {
	io.Reader
	n atomic.Int64
}

func (c *countingReader) Read(p []byte) (int, error) {
	n, err := c.Reader.Read(p)
	c.n.Add(int64(n))
	return n, err
}

func TestExpectContinue(t *testing.T) {
	l, s := webLab(t)
	l.Origin("a.example.com", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/full" {
			w.WriteHeader(http.StatusInsufficientStorage)
			return
		}
		n, _ := io.Copy(io.Discard, r.Body)
		_, _ = fmt.Fprint(w, n)
	}))
	transport := s.Transport()
	transport.ExpectContinueTimeout, transport.Protocols = lab.Patience, new(http.Protocols)
	transport.Protocols.SetHTTP1(true)
	for _, c := range []struct {
		url          string
		size, status int
		sent         bool
	}{
		{"https://a.example.com/", 100, 200, true},
		{"https://a.example.com/", 3 << 20, 200, true},
		{"https://a.example.com/full", 3 << 20, 507, false},
		{"https://closed.example.com/", 100, 403, false},
	} {
		body := &countingReader{Reader: strings.NewReader(strings.Repeat(" ", c.size))}
		req, _ := http.NewRequest("PUT", c.url, body)
		req.ContentLength = int64(c.size)
		req.Header.Set("Expect", "100-continue")
		if status := statusOf(transport.RoundTrip(req)); status != c.status || (body.n.Load() > 0) != c.sent {
			t.Errorf("%+v: got %d after %d bytes", c, status, body.n.Load())
		}
	}
}

func TestRangesAndRedirects(t *testing.T) {
	l, s := webLab(t)
	closed := l.Origin("closed.example.com", nil)
	l.Origin("*.example.com", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if to := r.FormValue("to"); to != "" {
			http.Redirect(w, r, "https://"+to+"/file", http.StatusFound)
			return
		}
		http.ServeContent(w, r, "file.txt", time.Unix(1e9, 0), strings.NewReader("0123456789"))
	}))
	s.Exec(`curl -sSL -r 2-4 'https://a.example.com/?to=b.example.com'`).Has("234").OK()
	s.Exec(`curl -sS -r 0-0,9-9 -i https://a.example.com/`).Has("206", "multipart/byteranges", "bytes 9-9/10").OK()
	s.Exec(`curl -sSL 'https://a.example.com/?to=closed.example.com'`).Has(`"rule":"closed"`).OK()
	if closed.Connections() > 0 {
		t.Error("a redirect was not judged")
	}
}

func TestLargeBodiesArriveWhole(t *testing.T) {
	l, s := webLab(t)
	const size = 24 << 20
	noise := func() io.Reader { return io.LimitReader(rand.NewChaCha8([32]byte{}), size) }
	digest := func(r io.Reader) string {
		sum := sha256.New()
		_, err := io.Copy(sum, r)
		return fmt.Sprintf("%x %v", sum.Sum(nil), err)
	}
	want := digest(noise())
	eachPairOfVersions(t, l, s, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Got", digest(r.Body))
		_, _ = io.Copy(w, noise())
	}), func(t *testing.T, client *http.Client, origin *lab.Origin) {
		resp, err := client.Post("https://"+origin.Name+"/", "application/octet-stream", noise())
		if err != nil {
			t.Fatal(err)
		}
		defer resp.Body.Close()
		if got := digest(resp.Body); got != want || resp.Header.Get("Got") != want {
			t.Errorf("the guest got %s, and the origin %s", got, resp.Header.Get("Got"))
		}
	})
	l.WaitFlow(api.Event{Kind: api.KindHTTP, BytesIn: size})
}

func TestEachEndLearnsThatTheOtherHasLeft(t *testing.T) {
	l, s := webLab(t)
	left := make(chan struct{})
	eachPairOfVersions(t, l, s, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.WriteString(w, "a part.\n")
		if _ = http.NewResponseController(w).Flush(); r.URL.Path == "/broken" {
			panic(http.ErrAbortHandler)
		}
		<-r.Context().Done()
		left <- struct{}{}
	}), func(t *testing.T, client *http.Client, origin *lab.Origin) {
		if resp, err := client.Get("https://" + origin.Name + "/broken"); err == nil && resp.StatusCode == http.StatusOK {
			if text, err := io.ReadAll(resp.Body); err == nil {
				t.Errorf("a broken reply passed for whole: %q", text)
			}
		}
		if statusOf(client.Get("https://"+origin.Name+"/silent")) != http.StatusOK {
			t.Fatal("no stream")
		}
		select {
		case <-left:
		case <-time.After(lab.Patience):
			t.Error("the origin's request ran on")
		}
	})
}

func TestALongExchangeIsLoggedTwice(t *testing.T) {
	l, s := webLab(t)
	answer := make(chan struct{})
	l.Origin("a.example.com", http.HandlerFunc(func(http.ResponseWriter, *http.Request) { <-answer }))
	curl := l.Start(s.Command("curl", "-fsS", "https://a.example.com/thinking"))
	open := l.WaitFlow(api.Event{Path: "/thinking", Open: true})
	close(answer)
	curl.Wait().OK()
	l.WaitFlow(api.Event{ID: open.ID, Status: http.StatusOK})
}
