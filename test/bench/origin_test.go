//go:build bench

package bench

import (
	"bytes"
	"crypto/tls"
	"io"
	"log"
	"math/rand/v2"
	"net/http"
	"strconv"
	"strings"

	"github.com/weirproject/weir/test/internal/lab"
)

const (
	host    = "api.example.com"
	realKey = "real-9QmT4vXc7LpB2nRw8KdY5hZs3JfA6uEg"

	smallSize = 1 << 10
	largeMiB  = 32
)

// smallReply is also a model's answer, with its count of tokens.
func smallReply() string {
	const start, end = `{"type":"message","model":"large-model","usage":{"input_tokens":25000,"output_tokens":200},"content":[{"type":"text","text":"`, `"}]}`
	return start + strings.Repeat("Some ordinary words. ", 50)[:smallSize-len(start+end)] + end
}

// serveOrigin starts the server behind every proxy, and returns its address.
// It speaks only HTTP/1.1, as nginx does upstream. Unlike the lab's origins it
// keeps no record, and it serves only those who have the real key.
func serveOrigin(l *lab.Lab) string {
	small := []byte(smallReply())
	block := make([]byte, 1<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(block)
	handler := func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("X-Stream") != "" {
			serveStream(w, r)
			return
		}
		if _, err := io.Copy(io.Discard, r.Body); err != nil || r.Header.Get("Authorization") != "Bearer "+realKey {
			http.Error(w, "no key, or half a body", http.StatusBadRequest)
			return
		}
		body, times := small, 1
		switch w.Header().Set("Content-Type", "application/json"); r.URL.Path {
		case "/v1/large":
			w.Header().Set("Content-Type", "application/octet-stream")
			body, times = block, largeMiB
		case "/v1/key":
			body = bytes.Repeat([]byte(realKey), 2)
		}
		w.Header().Set("Content-Length", strconv.Itoa(times*len(body)))
		for range times {
			_, _ = w.Write(body)
		}
	}
	address := l.Address(host)
	server := &http.Server{
		Handler: http.HandlerFunc(handler), Protocols: new(http.Protocols), ErrorLog: log.New(io.Discard, "", 0),
		TLSConfig: &tls.Config{Certificates: []tls.Certificate{l.CA.Issue(host, address.String())}},
	}
	server.Protocols.SetHTTP1(true)
	listener := l.Internet.Listen(address.String() + ":443")
	go func() { _ = server.ServeTLS(listener, "", "") }()
	l.T.Cleanup(func() { _ = server.Close() })
	return address.String()
}
