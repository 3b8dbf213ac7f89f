package scan

import (
	"io"
	"net/http"
	"strings"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/refusal"
)

func isEvents(r *http.Response) bool {
	return strings.HasPrefix(r.Header.Get("Content-Type"), "text/event-stream")
}

// whileIdle is a compressed reply that is not decoded, because no secret is
// held. Decoding cannot start in the middle, so the first secret ends it.
type whileIdle struct {
	io.ReadCloser
	s *Scrubber
}

func (w whileIdle) Read(p []byte) (int, error) {
	n, err := w.ReadCloser.Read(p)
	if n > 0 && !w.s.idle() {
		return 0, refusal.New(api.ReasonUnscannable, "Weir came to hold its first secret during this compressed reply, and cannot check the rest; try again")
	}
	return n, err
}
