package k8s

import (
	"strings"
	"testing"
)

var samples = map[string]Request{
	"GET /version":                                       {Verb: "get"},
	"POST /apis/apps/v1":                                 {Verb: "post"},
	"GET /api/v1/namespaces":                             {Verb: "list", Resource: "namespaces"},
	"PUT /api/v1/namespaces/a/finalize":                  {Verb: "update", Resource: "namespaces", Namespace: "a", Name: "a", Subresource: "finalize"},
	"GET /api/v1/namespaces/a/%73ecrets/":                {Verb: "list", Resource: "secrets", Namespace: "a"},
	"GET /api/v1/namespaces/a/pods/b/exec":               {Verb: "get", Resource: "pods", Namespace: "a", Name: "b", Subresource: "exec"},
	"GET /api/v1/watch/pods":                             {Verb: "watch", Resource: "pods"},
	"GET /api/v1/pods?watch=no":                          {Verb: "watch", Resource: "pods"},
	"GET /api/v1/pods?watch=False&watch=1":               {Verb: "list", Resource: "pods"},
	"GET /api/v1/pods?fieldSelector=metadata.name=b":     {Verb: "list", Resource: "pods", Name: "b"},
	"GET /api/v1/pods?fieldSelector=metadata.name=b,x=y": {Verb: "list", Resource: "pods", UnknownName: true},
	"DELETE /apis/apps/v1/namespaces/a/deployments":      {Verb: "deletecollection", Group: "apps", Resource: "deployments", Namespace: "a"},
	"GET /api/v1/pods/../secrets":                        {Unknown: true},
}

func describe(line string) Request {
	method, target, _ := strings.Cut(line, " ")
	path, query, _ := strings.Cut(target, "?")
	return Describe(method, path, query)
}

func FuzzDescribe(f *testing.F) {
	for line := range samples {
		f.Add(line)
	}
	f.Fuzz(func(t *testing.T, line string) {
		got := describe(line)
		if want, known := samples[line]; known && got != want || strings.Contains(got.Resource+got.Namespace+got.Name, "/") {
			t.Errorf("%s: %+v", line, got)
		}
	})
}
