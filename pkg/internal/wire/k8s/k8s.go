// Package k8s says what a request to a Kubernetes API server asks for, in the terms
// in which that server authorises it. It must not know the rules or the credentials.
package k8s

import (
	"net/http"
	"net/url"
	"slices"
	"strings"
)

// Request has the attributes of one request. For a path outside the resources, such
// as /version, only Verb is set: the method in lower case.
type Request struct {
	Verb, Group, Resource, Subresource, Namespace, Name string
	// Unknown says that a proxy before the server could make another request of it.
	Unknown bool
	// UnknownName says that a field selector may or may not name one object.
	UnknownName bool
}

var verbs = map[string]string{
	http.MethodGet: "get", http.MethodHead: "get", http.MethodPost: "create", http.MethodPut: "update", http.MethodPatch: "patch", http.MethodDelete: "delete",
}

// Describe takes the path and the query as they were sent.
func Describe(method, rawPath, rawQuery string) Request {
	path, err := url.PathUnescape(rawPath)
	parts := strings.Split(strings.Trim(path, "/"), "/")
	if err != nil || len(parts) > 1 && slices.ContainsFunc(parts, func(p string) bool { return p == "" || p == "." || p == ".." }) {
		return Request{Unknown: true}
	}
	r := Request{Verb: verbs[method]}
	switch {
	case parts[0] == "api" && len(parts) > 2:
		parts = parts[2:]
	case parts[0] == "apis" && len(parts) > 3:
		r.Group, parts = parts[1], parts[3:]
	default:
		return Request{Verb: strings.ToLower(method)}
	}
	inPath := parts[0] == "watch" || parts[0] == "proxy"
	if inPath {
		if r.Verb, parts = parts[0], parts[1:]; len(parts) == 0 {
			return Request{Unknown: true}
		}
	}
	if parts[0] == "namespaces" && len(parts) > 1 {
		// Those two are parts of the namespace itself.
		if r.Namespace = parts[1]; len(parts) > 2 && parts[2] != "status" && parts[2] != "finalize" {
			parts = parts[2:]
		}
	}
	parts = append(parts, "", "")
	if r.Resource, r.Name = parts[0], parts[1]; r.Verb != "proxy" {
		r.Subresource = parts[2]
	}
	switch {
	case r.Name == "" && r.Verb == "delete":
		r.Verb = "deletecollection"
	case r.Name == "" && r.Verb == "get":
		r.readListOptions(rawQuery)
	}
	return r
}

func (r *Request) readListOptions(rawQuery string) {
	query, _ := url.ParseQuery(rawQuery) // the server too drops a pair that it cannot read
	r.Verb = "list"
	if watch := query.Get("watch"); query.Has("watch") && watch != "0" && !strings.EqualFold(watch, "false") {
		r.Verb = "watch"
	}
	selector := query.Get("fieldSelector")
	if !strings.Contains(selector, "metadata.name=") {
		return
	}
	// The server ignores the selector if any option is malformed, and then fails the request.
	name, plain := strings.CutPrefix(selector, "metadata.name=")
	if name = strings.TrimPrefix(name, "="); plain && !strings.ContainsAny(name, `,=\/%`) && name != "." && name != ".." {
		r.Name = name
	} else {
		r.UnknownName = true
	}
}
