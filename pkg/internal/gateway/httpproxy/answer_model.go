package httpproxy

import (
	"encoding/json"
	"net/http"
	"strings"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/refusal"
	"github.com/weirproject/weir/pkg/internal/wire/llm"
	"github.com/weirproject/weir/pkg/internal/wire/request"
)

// modelError is the "error" member of a model API's reply.
type modelError struct {
	Type    string `json:"type,omitempty"`
	Code    any    `json:"code,omitempty"`
	Status  string `json:"status,omitempty"`
	Message string `json:"message"`
}

// errorNames are what Anthropic, OpenAI and Google call an error of each status.
var errorNames = map[int]struct{ anthropic, openAI, google string }{
	http.StatusBadRequest:      {"invalid_request_error", "invalid_request_error", "INVALID_ARGUMENT"},
	http.StatusForbidden:       {"permission_error", "permission_error", "PERMISSION_DENIED"},
	http.StatusTooManyRequests: {"rate_limit_error", "rate_limit_error", "RESOURCE_EXHAUSTED"},
	http.StatusBadGateway:      {"api_error", "server_error", "UNAVAILABLE"},
}

// forModel adds the error object of the API that was called to the problem.
func (a *answer) forModel(r *request.Request, endpoint llm.Endpoint) {
	p, names := &a.problem, errorNames[a.problem.Status]
	switch endpoint.API {
	case llm.Anthropic:
		p.Error = modelError{Type: names.anthropic, Message: p.Message}
		a.header.Set("Request-Id", p.ID)
	case llm.Gemini:
		p.Error = modelError{Code: p.Status, Status: names.google, Message: p.Message}
	case llm.OpenAIChat, llm.OpenAIResponses:
		p.Error = p.openAIError()
		a.header.Set("X-Request-Id", p.ID)
	}
	// Codex repeats a request that got 403, and shows no text of a 429.
	if strings.HasPrefix(strings.ToLower(r.Header.Get("Originator")), "codex") && final(p.Reason) {
		if a.status = http.StatusBadRequest; endpoint.Socket {
			a.status = http.StatusUpgradeRequired // it then tries without a WebSocket, which the rules may allow
		}
	}
	a.setProblem(problemType)
}

func (p *problem) openAIError() modelError {
	if p.Reason == api.ReasonBudget {
		return modelError{Type: "insufficient_quota", Code: "insufficient_quota", Message: p.Message}
	}
	return modelError{Type: errorNames[p.Status].openAI, Code: p.Reason, Message: p.Message}
}

// socketError returns the event that tells a client of the Responses WebSocket why
// it ends. 400 is the only status that Codex both shows and does not try again.
func socketError(refused *refusal.Error, id string) []byte {
	p := newProblem(refused, id)
	status := p.Status
	if final(p.Reason) {
		status = http.StatusBadRequest
	}
	// OpenAI documents the code and message at the top, and sends them in "error".
	e := p.openAIError()
	event, _ := json.Marshal(map[string]any{"type": "error", "status": status, "code": e.Code, "message": e.Message, "error": e})
	return event
}
