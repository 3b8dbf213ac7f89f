package policy

import (
	"strings"

	"github.com/weirproject/weir/pkg/internal/policy/expr"
	"github.com/weirproject/weir/pkg/internal/wire/llm"
)

// endpoint returns the model API that the view calls, if it calls one.
func (v *view) endpoint() llm.Endpoint {
	r := v.query.HTTP
	if r == nil {
		return llm.Endpoint{}
	}
	e := llm.Recognize(v.method, v.path)
	if e.Socket && !strings.EqualFold(r.Header.Get("Upgrade"), "websocket") && !v.query.logged {
		return llm.Endpoint{}
	}
	return e
}

// beforeMessages reports whether the view opens a model's WebSocket.
func (v *view) beforeMessages() bool { return v.query.Message == nil && v.endpoint().Socket }

func (v *view) modelCall() llm.Request {
	if v.call != nil {
		return *v.call
	}
	v.call = new(llm.Request)
	switch e := v.endpoint(); {
	case e.API == llm.None:
	case v.beforeMessages(), v.query.logged:
		*v.call = llm.Request{Model: expr.Later, Tools: expr.Later, Fetches: expr.Later}
	case e.Socket:
		*v.call = llm.Describe(e, v.once("message", func(f *facts) expr.Value { return f.parseJSON(f.query.Message, llm.ProseKeys...) }))
	default:
		*v.call = llm.Describe(e, v.once("prompt", (*facts).prompt))
	}
	return *v.call
}

// prompt is the body as JSON whatever its content type, as model servers read it.
func (f *facts) prompt() expr.Value {
	body, ok := f.bodyUpTo(llm.MaxRequest)
	switch {
	case !ok:
		return expr.Unknown
	case len(body) == 0:
		return &expr.Object{}
	}
	return f.parseJSON(body, llm.ProseKeys...)
}

func (v *view) llmFact(name string) expr.Value {
	switch call := v.modelCall(); name {
	case "model":
		return call.Model
	case "tools":
		return call.Tools
	default:
		return call.Fetches
	}
}

// PerMessage reports whether the rule acts on each message of a model's
// WebSocket, and not on the request that opens it.
func (r *Rule) PerMessage() bool { return r.uses("llm.") }
