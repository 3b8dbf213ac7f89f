package k8s

import (
	"encoding/json"
	"net/http"
	"strings"
)

// FromClient reports whether a User-Agent is that of kubectl or of another program built on its library.
func FromClient(agent string) bool { return strings.Contains(agent, " kubernetes/") }

// Status words a failure as the server does.
func Status(code int, message string) []byte {
	reason := map[int]string{http.StatusForbidden: "Forbidden", http.StatusTooManyRequests: "TooManyRequests", http.StatusBadRequest: "BadRequest"}[code]
	body, _ := json.Marshal(map[string]any{ // these types cannot fail
		"kind": "Status", "apiVersion": "v1", "metadata": struct{}{}, "status": "Failure", "message": message, "reason": reason, "code": code,
	})
	return body
}
