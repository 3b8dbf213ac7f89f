package e2b

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"strconv"
	"strings"
	"time"

	"connectrpc.com/connect"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/hint"
)

// The SDKs choose their exception by a status, or for a remote call by its code.
// Here every error is an *api.Error with the status that E2B would give.

func failure(status int, format string, args ...any) *api.Error {
	return &api.Error{Status: status, Detail: fmt.Sprintf(format, args...)}
}

func invalid(format string, args ...any) error {
	return failure(http.StatusBadRequest, format, args...)
}

// unsupported is never 404 or 409, which the SDKs turn into a quiet false.
func unsupported(format string, args ...any) error {
	return failure(http.StatusNotImplemented, "Weir does not support "+format, args...)
}

// notRunning has the words by which the SDKs tell it from a failure of the network.
func notRunning(id, why string) error {
	return failure(http.StatusBadGateway, "a running sandbox %s was not found: %s", id, why)
}

func hasStatus(err error, status int) bool {
	known, ok := errors.AsType[*api.Error](err)
	return ok && known.Status == status
}

// missing says what to do without a feature, by the name of its field or by a part of its path.
var missing = map[string]string{
	"mcp":                    "E2B's MCP gateway; `weir mcp` runs an MCP server in a sandbox",
	"iam":                    "workload identities; a credential of the policy gives a sandbox its keys",
	"rules":                  "network rules that add headers; a credential of the policy does that",
	"secrets":                "E2B's secrets; they are credentials in the operator's rule files",
	"egressProxy":            "a proxy for one sandbox; the rules' upstream blocks say how hosts are reached",
	"dnsServers":             "other DNS servers; Weir answers each lookup itself",
	"maskRequestHost":        "rewriting the Host of requests to a sandbox",
	"httpsPorts":             "servers in the sandbox that speak HTTPS",
	"volumes":                "E2B's volumes",
	"volumeMounts":           "E2B's volumes",
	"templates":              "building, listing or tagging templates; the operator names them in the e2b block of weir.hcl",
	"metrics":                "a sandbox's metrics",
	"logs":                   "a sandbox's logs; `weir flows` shows what it did",
	"paused-retention":       "a time limit for paused sandboxes, other than the token's",
	"pausedRetentionSeconds": "a time limit for paused sandboxes, other than the token's",
}

func noRoute(r *http.Request) error {
	for part := range strings.SplitSeq(r.URL.Path, "/") {
		if what, known := missing[part]; known {
			return unsupported("%s", what)
		}
	}
	return unsupported("%.20s %.200q", r.Method, r.URL.Path)
}

// decode refuses a field that v lacks, unless it is empty: a newer SDK must not be told that it got what it asked for.
func decode(data []byte, v any) error {
	if len(bytes.TrimSpace(data)) == 0 {
		return nil
	}
	var fields map[string]json.RawMessage
	if err := json.Unmarshal(data, &fields); err != nil {
		return invalid("the request is not a JSON object: %v", err)
	}
	maps.DeleteFunc(fields, func(_ string, value json.RawMessage) bool {
		return string(value) == "null" || string(value) == "{}" || string(value) == "[]"
	})
	data, _ = json.Marshal(fields) // it was JSON a moment ago
	dec := json.NewDecoder(bytes.NewReader(data))
	dec.DisallowUnknownFields()
	err := dec.Decode(v)
	if _, nested := errors.AsType[*api.Error](err); err == nil || nested {
		return err
	}
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return invalid("%.100s cannot be %.40s", wrong.Field, wrong.Value)
	}
	quoted, unknown := strings.CutPrefix(err.Error(), "json: unknown field ")
	if !unknown {
		return invalid("cannot read the request: %.200v", err)
	}
	if name, _ := strconv.Unquote(quoted); missing[name] != "" {
		return unsupported("%s", missing[name])
	}
	return unsupported("the option %.100s", quoted)
}

var errnoStatus = map[string]int{
	"ENOENT": http.StatusNotFound, "EEXIST": http.StatusConflict,
	"EACCES": http.StatusForbidden, "EPERM": http.StatusForbidden, "EROFS": http.StatusForbidden,
	"ENOSPC": http.StatusInsufficientStorage, "EDQUOT": http.StatusInsufficientStorage,
	"EISDIR": http.StatusBadRequest, "ENOTDIR": http.StatusBadRequest, "EINVAL": http.StatusBadRequest,
}

func errno(err error) string {
	if known, ok := errors.AsType[*api.Error](err); ok {
		return known.Code
	}
	return ""
}

func describe(err error) (status int, message string) {
	status, message = http.StatusServiceUnavailable, err.Error()
	switch known, ok := errors.AsType[*api.Error](err); {
	case ok && errnoStatus[known.Code] != 0:
		status = errnoStatus[known.Code]
	case ok:
		status = known.Status
	case errors.Is(err, context.DeadlineExceeded):
		status = http.StatusGatewayTimeout
	}
	if remedy := hint.Of(err); remedy != "" && status != http.StatusServiceUnavailable {
		message += " (" + remedy + ")"
	}
	return status, message
}

var codes = map[int]connect.Code{
	http.StatusBadRequest: connect.CodeInvalidArgument, http.StatusUnauthorized: connect.CodeUnauthenticated,
	http.StatusForbidden: connect.CodePermissionDenied, http.StatusNotFound: connect.CodeNotFound,
	http.StatusConflict: connect.CodeFailedPrecondition, http.StatusGone: connect.CodeDataLoss,
	http.StatusRequestEntityTooLarge: connect.CodeInvalidArgument, http.StatusTooManyRequests: connect.CodeResourceExhausted,
	http.StatusInternalServerError: connect.CodeInternal, http.StatusNotImplemented: connect.CodeUnimplemented,
	http.StatusBadGateway: connect.CodeUnavailable, http.StatusServiceUnavailable: connect.CodeUnavailable,
	http.StatusGatewayTimeout: connect.CodeDeadlineExceeded, http.StatusInsufficientStorage: connect.CodeFailedPrecondition,
}

// remoteError is err as the answer to a remote call.
func remoteError(err error) error {
	if _, ours := errors.AsType[*api.Error](err); err == nil || !ours && connect.CodeOf(err) != connect.CodeUnknown {
		return err
	}
	status, message := describe(err)
	code, known := codes[status]
	if !known {
		code = connect.CodeUnknown
	}
	return connect.NewError(code, errors.New(message))
}

type wireError struct {
	Code    int    `json:"code"`
	Message string `json:"message"`
}

var remoteErrors = connect.NewErrorWriter(connect.WithRequireConnectProtocolHeader())

// refuse answers in the protocol that the request is in.
func refuse(w http.ResponseWriter, r *http.Request, err error) {
	status, message := describe(err)
	// Or the server would wait for the rest of a stranger's body.
	_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(time.Second))
	if remoteErrors.IsSupported(r) {
		_ = remoteErrors.Write(w, r, remoteError(err)) // fails only if the client has left
		return
	}
	reply(w, status, wireError{status, message})
}

func reply(w http.ResponseWriter, status int, v any) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Cache-Control", "no-store")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(v) // fails only if the client has left
}
