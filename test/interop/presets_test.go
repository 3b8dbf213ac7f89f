//go:build interop

package interop

import (
	"crypto/sha1"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/test/internal/lab"
)

func TestMavenPreset(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	l.Rules(`policy "p" { use = ["maven"] }`)
	pom := func(group, artifact, version, more string) string {
		return fmt.Sprintf("<project><modelVersion>4.0.0</modelVersion><groupId>%s</groupId><artifactId>%s</artifactId><version>%s</version>%s</project>",
			group, artifact, version, more)
	}
	// A build extension is fetched with no plugin. Maven 3.8 adds plexus-utils to each.
	files := map[string]string{}
	for _, a := range [][3]string{{"com.example", "hello", "1"}, {"org.codehaus.plexus", "plexus-utils", "1.1"}} {
		base := fmt.Sprintf("/maven2/%s/%s/%s/%[2]s-%[3]s", strings.ReplaceAll(a[0], ".", "/"), a[1], a[2])
		for suffix, content := range map[string]string{".pom": pom(a[0], a[1], a[2], ""), ".jar": zipPackage(map[string]string{"data": packagePayload})} {
			files[base+suffix], files[base+suffix+".sha1"] = content, fmt.Sprintf("%x", sha1.Sum([]byte(content)))
		}
	}
	l.Origin("repo.maven.apache.org", servePackages(files))
	l.Write("project/pom.xml", pom("com.example", "app", "1",
		"<build><extensions><extension><groupId>com.example</groupId><artifactId>hello</artifactId><version>1</version></extension></extensions></build>"))
	l.Run("cd; cp /mnt/project/pom.xml .; "+lab.Need(t, "/usr/bin/mvn")+" --batch-mode --strict-checksums validate",
		"--mount", l.Path("project")+":/mnt/project").Has("hello-1.jar", "BUILD SUCCESS").OK()
	noRefusals(l)
}

// serveHub stands in for a private model with a small file, and a large one that is both in Xet storage and behind a redirect.
func serveHub(l *lab.Lab, weights, xetHash string) {
	const commit, config = "0123456789abcdef0123456789abcdef01234567", `{"layers":2}`
	part := base64.RawURLEncoding.EncodeToString
	signature := sha256.Sum256([]byte(weights))
	xetToken := part([]byte(`{"alg":"HS256","typ":"JWT"}`)) + "." + part([]byte(`{"access":"READ","repoId":"65f1c2","exp":4102444800}`)) + "." + part(signature[:])
	hub := http.NewServeMux()
	hub.HandleFunc("GET /api/models/acme/model/revision/main", func(w http.ResponseWriter, _ *http.Request) {
		githubReply(w, "application/json", node{"id": "acme/model", "sha": commit, "siblings": []node{{"rfilename": "config.json"}, {"rfilename": "weights.bin"}}})
	})
	hub.HandleFunc("GET /api/models/acme/model/tree/", func(w http.ResponseWriter, _ *http.Request) {
		githubReply(w, "application/json", []node{
			{"type": "file", "path": "config.json", "size": len(config), "oid": commit},
			{"type": "file", "path": "weights.bin", "size": len(weights), "oid": commit},
		})
	})
	hub.HandleFunc("GET /api/models/acme/model/xet-read-token/", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("X-Xet-Cas-Url", "https://cas-server.xethub.hf.co")
		w.Header().Set("X-Xet-Access-Token", xetToken)
		w.Header().Set("X-Xet-Token-Expiration", "4102444800")
		githubReply(w, "application/json", node{"casUrl": "https://cas-server.xethub.hf.co", "accessToken": xetToken, "exp": 4102444800})
	})
	hub.HandleFunc("GET /acme/model/resolve/{revision}/{file}", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-Repo-Commit", commit)
		if r.PathValue("file") == "config.json" {
			w.Header().Set("ETag", `"`+commit+`"`)
			_, _ = fmt.Fprint(w, config)
			return
		}
		w.Header().Set("X-Linked-Etag", fmt.Sprintf(`"%x"`, signature))
		w.Header().Set("X-Linked-Size", fmt.Sprint(len(weights)))
		w.Header().Set("X-Xet-Hash", xetHash)
		w.Header().Set("Link", `<https://huggingface.co/api/models/acme/model/xet-read-token/`+commit+`>; rel="xet-auth"`)
		http.Redirect(w, r, "https://us.aws.cdn.hf.co/weights", http.StatusFound)
	})
	l.Origin("huggingface.co", demandKey(hub))
	l.Origin("us.aws.cdn.hf.co", servePackages(map[string]string{"/weights": weights}))

	// The file is one uncompressed chunk, after a header that has its size twice.
	size := string([]byte{0, byte(len(weights)), byte(len(weights) >> 8), 0})
	xorb, chunks := size+size+weights, node{"start": 0, "end": 1}
	l.Origin("transfer.xethub.hf.co", servePackages(map[string]string{"/xorbs/default/" + xetHash: xorb}))
	cas := http.NewServeMux()
	cas.HandleFunc("GET /v1/reconstructions/", func(w http.ResponseWriter, r *http.Request) {
		if span := r.Header.Get("Range"); span != "" && !strings.HasPrefix(span, "bytes=0-") {
			w.WriteHeader(http.StatusRequestedRangeNotSatisfiable)
			return
		}
		githubReply(w, "application/json", node{
			"offset_into_first_range": 0, "terms": []node{{"hash": xetHash, "unpacked_length": len(weights), "range": chunks}},
			"fetch_info": node{xetHash: []node{{
				"range": chunks, "url": "https://transfer.xethub.hf.co/xorbs/default/" + xetHash, "url_range": node{"start": 0, "end": len(xorb) - 1},
			}}},
		})
	})
	l.Origin("cas-server.xethub.hf.co", demandToken(xetToken, cas))
}

func TestHuggingFacePreset(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	python := lab.Need(t, githubDir+"/venv/bin/python")
	l.Setenv("KEY", clientKey)
	l.Rules(`credential "token" "hub" {
	  env    = "HF_TOKEN"
	  hosts  = ["huggingface.co"]
	  secret = env("KEY")
	}
	policy "p" {
	  use         = ["huggingface"]
	  credentials = ["hub"]
	}`)
	weights := packagePayload[:4000]
	hash := l.Do(l.Internet.Command(python, "-c", "import hf_xet, sys; print(hf_xet.hash_files(sys.argv[1:])[0].hash)", l.Write("weights", weights))).OK()
	serveHub(l, weights, hash)
	run := func(script string, flags ...string) lab.Result {
		return l.Run("set -e; cd; export HF_HUB_DISABLE_TELEMETRY=1 HF_HUB_DISABLE_UPDATE_CHECK=1 PATH="+githubDir+"/venv/bin:$PATH\n"+script,
			append(flags, "--mount", githubDir+":"+githubDir)...)
	}
	for host, noXet := range map[string]string{"transfer.xethub.hf.co": "0", "us.aws.cdn.hf.co": "1"} {
		run("hf download acme/model --local-dir .; cat config.json; sha256sum weights.bin", "--env", "HF_HUB_DISABLE_XET="+noXet).
			Has(`{"layers":2}`, fmt.Sprintf("%x", sha256.Sum256([]byte(weights))))
		l.WaitFlow(api.Event{Kind: api.KindHTTP, DstHost: host, Verdict: api.VerdictAllow})
	}
	noRefusals(l)
	run("echo data >notes; hf upload acme/model notes").Fails("403")
	l.WaitFlow(api.Event{DstHost: "huggingface.co", Method: http.MethodPost, Verdict: api.VerdictDeny})
	l.NoLeak(clientKey)
}
