//go:build interop

package interop

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/cgi"
	"path"
	"slices"
	"strings"
	"sync"

	"github.com/weirproject/weir/test/internal/lab"
)

const (
	// githubDir is where tools/interop/github.sh installs.
	githubDir = "/var/cache/weir-dev/github"
	// githubToken is the real secret, which newGitHub gives Weir as GITHUB_TOKEN.
	githubToken = "real-gh-4vXc7LpB2nRw8KdY5hZs3JfA6uEg9QmT"
	// githubEnv starts a guest's script. It finds the programs and quiets gh, and gives no credentials.
	githubEnv = "export PATH=" + githubDir + "/bin:$PATH GH_NO_UPDATE_NOTIFIER=1 GH_TELEMETRY=false DO_NOT_TRACK=1\n"
)

// gitHub stands in for GitHub: git's own HTTP server, LFS, and as much of REST
// and GraphQL as gh needs. Every repository is private.
type gitHub struct {
	l *lab.Lab
	// Flags show gh and git-lfs to a guest.
	Flags []string
	// Web is github.com, and API is api.github.com.
	Web, API *lab.Origin

	mu      sync.Mutex
	repos   []string // an id is an index plus one
	pulls   []pullRequest
	changes []string
	objects map[string][]byte
}

type pullRequest struct {
	Repo, Head, Base, Title, Body string
	Number                        int
}

func newGitHub(l *lab.Lab) *gitHub {
	lab.Need(l.T, githubDir+"/bin/gh")
	g := &gitHub{l: l, Flags: []string{"--mount", githubDir + ":" + githubDir}, objects: map[string][]byte{}}
	l.Setenv("GITHUB_TOKEN", githubToken)
	g.Web = l.Origin("github.com", demandToken(githubToken, g.web()))
	g.API = l.Origin("api.github.com", demandToken(githubToken, g.api()))
	for _, host := range []string{"github-cloud.githubusercontent.com", "github-cloud.s3.amazonaws.com", "lfs.github.com"} {
		l.Origin(host, http.HandlerFunc(g.storage))
	}
	return g
}

func (g *gitHub) git(args ...string) lab.Result {
	g.l.T.Helper()
	r := g.l.Do(g.l.Internet.Command("git", append([]string{"-c", "user.name=owner", "-c", "user.email=owner@example.com"}, args...)...))
	r.OK()
	return r
}

// Create makes a repository, such as "acme/app", with one commit on main.
func (g *gitHub) Create(repo string, files map[string]string) {
	g.l.T.Helper()
	work := "github-work/" + repo
	for name, text := range files {
		g.l.Write(work+"/"+name, text)
	}
	g.git("init", "-q", "-b", "main", work)
	g.git("-C", work, "add", "-f", ".")
	g.git("-C", work, "commit", "-qm", "Start")
	g.git("clone", "-q", "--bare", work, "github/"+repo+".git")
	g.mu.Lock()
	defer g.mu.Unlock()
	g.repos = append(g.repos, repo)
}

// File returns a file on a branch, byte for byte. It must be there.
func (g *gitHub) File(repo, branch, name string) string {
	g.l.T.Helper()
	return g.git("-C", "github/"+repo+".git", "cat-file", "blob", branch+":"+name).Stdout
}

// Branches lists a repository's branches, sorted.
func (g *gitHub) Branches(repo string) []string {
	g.l.T.Helper()
	return strings.Fields(g.git("-C", "github/"+repo+".git", "branch", "--format=%(refname:short)").Stdout)
}

// Pulls lists the pull requests that were opened.
func (g *gitHub) Pulls() []pullRequest {
	g.mu.Lock()
	defer g.mu.Unlock()
	return slices.Clone(g.pulls)
}

// Changes lists each GraphQL mutation by its field, and each REST write as "METHOD path".
func (g *gitHub) Changes() []string {
	g.mu.Lock()
	defer g.mu.Unlock()
	return slices.Clone(g.changes)
}

// Merges lists the changes that ask for a merge, in any way.
func (g *gitHub) Merges() []string {
	return slices.DeleteFunc(g.Changes(), func(change string) bool {
		return !strings.Contains(strings.ToLower(change), "merge") && change != "enqueuePullRequest"
	})
}

func demandToken(token string, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, password, _ := r.BasicAuth()
		if _, bearer, _ := strings.Cut(r.Header.Get("Authorization"), " "); password != token && bearer != token {
			w.Header().Set("WWW-Authenticate", `Basic realm="GitHub"`)
			http.Error(w, `{"message":"Bad credentials"}`, http.StatusUnauthorized)
			return
		}
		next.ServeHTTP(w, r)
	})
}

// node is a JSON object.
type node = map[string]any

func githubReply(w http.ResponseWriter, contentType string, v any) {
	w.Header().Set("Content-Type", contentType)
	_ = json.NewEncoder(w).Encode(v)
}

func (g *gitHub) web() http.Handler {
	const lfsType = "application/vnd.git-lfs+json"
	backend := &cgi.Handler{
		Path: lab.Need(g.l.T, "git"), Args: []string{"http-backend"},
		Env: []string{"GIT_PROJECT_ROOT=" + g.l.Path("github"), "GIT_HTTP_EXPORT_ALL=1", "REMOTE_USER=agent"},
	}
	mux := http.NewServeMux()
	mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		// A CGI program needs to be told a body's length.
		if body, err := io.ReadAll(r.Body); err == nil {
			r = r.Clone(r.Context())
			r.Body, r.ContentLength, r.TransferEncoding = io.NopCloser(bytes.NewReader(body)), int64(len(body)), nil
			backend.ServeHTTP(w, r)
		}
	})
	mux.HandleFunc("POST /{owner}/{name}/info/lfs/locks/verify", func(w http.ResponseWriter, _ *http.Request) {
		githubReply(w, lfsType, node{"ours": []node{}, "theirs": []node{}})
	})
	mux.HandleFunc("POST /{owner}/{name}/info/lfs/objects/batch", func(w http.ResponseWriter, r *http.Request) {
		var batch struct {
			Operation string
			Objects   []node
		}
		_ = json.NewDecoder(r.Body).Decode(&batch)
		for _, object := range batch.Objects {
			oid, _ := object["oid"].(string)
			object["actions"] = lfsActions(batch.Operation, r.PathValue("owner")+"/"+strings.TrimSuffix(r.PathValue("name"), ".git"), oid)
		}
		githubReply(w, lfsType, node{"objects": batch.Objects})
	})
	return mux
}

// lfsActions has the hosts, paths and kinds of signature that GitHub's replies have.
func lfsActions(operation, repo, oid string) node {
	const scope = "AKIA" + "Q7RW2MZT5KXN4BHD/20260101/us-east-1/s3/aws4_request"
	object, signature := fmt.Sprintf("/alambic/media/1/%s/%s/%s?actor_id=1", oid[:2], oid[2:4], oid), fmt.Sprintf("%x", sha256.Sum256([]byte(oid)))
	if operation == "download" {
		return node{"download": node{"href": "https://github-cloud.githubusercontent.com" + object +
			"&X-Amz-Algorithm=AWS4-HMAC-SHA256&X-Amz-Credential=" + strings.ReplaceAll(scope, "/", "%2F") +
			"&X-Amz-Date=20260101T000000Z&X-Amz-Expires=3600&X-Amz-Signature=" + signature + "&X-Amz-SignedHeaders=host&token=1"}}
	}
	return node{
		"upload": node{"href": "https://github-cloud.s3.amazonaws.com" + object, "header": node{
			"Authorization":        "AWS4-HMAC-SHA256 Credential=" + scope + ",SignedHeaders=host;x-amz-content-sha256;x-amz-date,Signature=" + signature,
			"x-amz-content-sha256": oid, "x-amz-date": "20260101T000000Z",
		}},
		"verify": node{"href": "https://lfs.github.com/" + repo + "/objects/" + oid + "/verify", "header": node{
			"Authorization": "RemoteAuth AKx7Qm2VhT9cLw4ZrB8nYd3FsJ6uPe1Gks5YkcGewA==",
		}},
	}
}

func (g *gitHub) storage(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	oid := path.Base(strings.TrimSuffix(r.URL.Path, "/verify"))
	g.mu.Lock()
	if err == nil && r.Method == http.MethodPut && fmt.Sprintf("%x", sha256.Sum256(body)) == oid {
		g.objects[oid] = body
	}
	object, ok := g.objects[oid]
	g.mu.Unlock()
	if !ok {
		http.NotFound(w, r)
	} else if r.Method == http.MethodGet {
		_, _ = w.Write(object)
	}
}
