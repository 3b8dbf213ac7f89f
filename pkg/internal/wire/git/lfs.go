package git

import (
	"net/http"
	"regexp"
)

var lfsPath = regexp.MustCompile(`^(.*)/info/lfs/(objects/batch|objects/[0-9a-f]{64}(?:/[0-9]+|/verify)?|verify|locks|locks/verify|locks/[\w-]+/unlock)$`)

// DescribeLFS returns the facts of a request of Git LFS, or nil for any other.
// Operation is empty for a batch, whose body says which way the objects go.
func DescribeLFS(method, rawPath string) *Facts {
	m := lfsPath.FindStringSubmatch(plainPath(rawPath))
	if m == nil {
		return nil
	}
	f := &Facts{Repo: RepoName(m[1]), Operation: Push, LFS: true}
	switch {
	case m[2] == "objects/batch":
		f.Operation = ""
	case method == http.MethodGet || method == http.MethodHead:
		f.Operation = Fetch
	case m[2] == "locks/verify" && method == http.MethodPost:
		f.Pending = true // git-lfs lists the locks so before every push
	}
	return f
}
