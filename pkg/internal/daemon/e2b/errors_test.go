package e2b

import (
	"net/http"
	"strings"
	"testing"
)

func TestAnOptionThatIsNotKnownIsRefusedUnlessItIsEmpty(t *testing.T) {
	for body, want := range map[string]struct {
		status int
		text   string
	}{
		``: {},
		`{"envVars": {"A": ""}, "future": null, "mcp": {}, "volumeMounts": [], "network": {"rules": {}}}`: {},
		`{"future": false}`:                      {http.StatusNotImplemented, `"future"`},
		`{"network": {"future": 1}}`:             {http.StatusNotImplemented, `"future"`},
		`{"autoResume": {"future": true}}`:       {http.StatusNotImplemented, `"future"`},
		`{"network": {"httpsPorts": [443]}}`:     {http.StatusNotImplemented, "HTTPS"},
		`{"timeout": 99999999999}`:               {http.StatusBadRequest, "timeout"},
		`{"network": {"allowOut": "a.example"}}`: {http.StatusBadRequest, "allowOut"},
		`[]`:                                     {http.StatusBadRequest, "JSON object"},
		`{} {}`:                                  {http.StatusBadRequest, "JSON object"},
	} {
		var status int
		var message string
		if err := decode([]byte(body), &createRequest{}); err != nil {
			status, message = describe(err)
		}
		if status != want.status || !strings.Contains(message, want.text) {
			t.Errorf("%s: %d %s", body, status, message)
		}
	}
}
