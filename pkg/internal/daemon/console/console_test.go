package console

import (
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"
)

func get(path string) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	Serve(w, httptest.NewRequest(http.MethodGet, path, nil))
	return w
}

// TestFiles follows every reference from the page, and so also finds a file
// that is embedded and never used.
func TestFiles(t *testing.T) {
	reference := regexp.MustCompile(`(?:src=|href=|from )"([^"#]+)"`)
	seen := map[string]bool{"index.html": true}
	for todo := []string{""}; len(todo) > 0; todo = todo[1:] {
		w := get(Path + todo[0])
		if h := w.Header(); w.Code != http.StatusOK || h.Get("Content-Type") == "" || h.Get("Content-Security-Policy") != contentPolicy {
			t.Errorf("%q: %d, %v", todo[0], w.Code, h)
		}
		for _, m := range reference.FindAllStringSubmatch(w.Body.String(), -1) {
			if name := strings.TrimPrefix(m[1], "./"); !seen[name] {
				seen[name], todo = true, append(todo, name)
			}
		}
	}
	entries, err := files.ReadDir("web")
	if err != nil {
		t.Fatal(err)
	}
	for _, e := range entries {
		if !seen[e.Name()] {
			t.Errorf("nothing refers to %s", e.Name())
		}
	}
}

func TestNothingElseIsServed(t *testing.T) {
	for _, name := range []string{"missing.js", "../console.go", "../web/main.js", ".", "main.js/", "%00"} {
		if w := get(Path + name); w.Code != http.StatusNotFound {
			t.Errorf("%q: %d", name, w.Code)
		}
	}
}
