//go:build interop

package interop

import (
	"crypto/ecdsa"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/test/internal/lab"
)

func TestOldTLSServers(t *testing.T) {
	const host = "iis.example.com"
	l := clientLab(t, host)
	ip := l.Address(host).String()
	l.Do(l.Internet.Command(lab.Need(t, "openssl"), "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN="+host, "-addext", "subjectAltName=DNS:"+host, "-keyout", "key", "-out", "cert")).OK()
	rules, _ := os.ReadFile(l.Path("rules.hcl"))
	l.Rules(fmt.Sprintf("%s\nupstream \"iis\" {\n hosts = [%q]\n ca_file = \"cert\"\n networks = [%q]\n}", rules, host, ip))
	server := l.Internet.Command("openssl", "s_server", "-tls1_2", "-cipher", "AES128-GCM-SHA256", "-www", "-cert", "cert", "-key", "key", "-accept", ip+":443")
	old := l.Start(server)
	old.WaitPort(l.Internet, ip+":443")
	const curl = "curl -sS -o /dev/null -w %{http_code} https://" + host + "/reneg"
	l.Do(l.Internet.Command("sh", "-c", curl+" --cacert cert --resolve "+host+":443:"+ip)).Has("200").OK()
	l.Run(curl).Has("200").OK()

	// This one waits for the new handshake, as IIS does, so a request that cannot be repeated passes too.
	old.Stop()
	patient := l.Internet.Command("openssl", "s_server", "-tls1_2", "-state", "-cert", "cert", "-key", "key", "-accept", ip+":443")
	typed, _ := patient.StdinPipe()
	p := l.Start(patient)
	p.WaitPort(l.Internet, ip+":443")
	client := l.Start(l.RunCommand("--", "curl", "-sS", "-d", "posted", "https://"+host))
	p.WaitOutput("posted")
	_, _ = io.WriteString(typed, "r\n")
	p.Until("a second handshake", func() bool { return strings.Count(p.Stderr.String(), "write finished") == 2 })
	_, _ = io.WriteString(typed, "HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nagain")
	client.Wait().Has("again").OK()
}

func TestLFSTokensNeedNoBlock(t *testing.T) {
	const host = "lfs.example.com"
	l := clientLab(t, host)
	var tokens, stored sync.Map
	mux := http.NewServeMux()
	mux.Handle("POST /app.git/info/lfs/objects/batch", demandKey(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var batch struct{ Objects []node }
		_ = json.NewDecoder(r.Body).Decode(&batch)
		for _, object := range batch.Objects {
			token := "RemoteAuth " + rand.Text() + rand.Text()
			tokens.Store(token, object["oid"])
			object["actions"] = node{"upload": node{"href": fmt.Sprint("https://", host, "/store/", object["oid"]), "header": node{"Authorization": token}}}
		}
		githubReply(w, "application/vnd.git-lfs+json", node{"objects": batch.Objects})
	})))
	mux.HandleFunc("PUT /store/", func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		if oid, _ := tokens.Load(r.Header.Get("Authorization")); oid != path.Base(r.URL.Path) || oid != fmt.Sprintf("%x", sha256.Sum256(body)) {
			w.WriteHeader(http.StatusForbidden)
			return
		}
		stored.Store(r.URL.Path, true)
	})
	l.Origin(host, mux)
	lab.Need(t, "git-lfs")
	s := l.Serve().Create()
	s.Exec(`set -e; cd; git init -q app; cd app; git lfs install; git lfs track '*.bin'; git config lfs.locksverify false
		for i in $(seq 100); do echo $i >$i.bin; done; git add .; git -c user.name=A -c user.email=a@example.com commit -qm Data
		git remote add origin https://` + host + `/app.git; git lfs push --object-id origin $(git lfs ls-files -l | cut -d' ' -f1)`).OK()
	count := 0
	for range stored.Range {
		count++
	}
	if count != 100 {
		t.Errorf("%d objects arrived", count)
	}
	s.Exec(`curl -s -X PUT -H "Authorization: RemoteAuth $1" https://`+host+`/store/1`, rand.Text()).Has("foreign_credential")
}

func TestARegistryWithATokenServiceElsewhere(t *testing.T) {
	t.Parallel()
	const registry, service = "registry.example.com", "auth.example.com"
	l := lab.New(t)
	l.Setenv("KEY", clientKey)
	rules := func(hosts string) {
		l.Rules(`credential "token" "registry" {
		  env    = "REGISTRY_PASSWORD"
		  hosts  = [` + hosts + `]
		  secret = env("KEY")
		}
		policy "p" {
		  credentials = ["registry"]
		  allow "both" { hosts = ["registry.example.com", "auth.example.com"] }
		}`)
	}
	signer := l.CA.Issue(service)
	var issued lab.Buffer
	l.Origin(service, demandKey(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		token := signES256(signer.PrivateKey, node{"alg": "ES256", "typ": "JWT", "x5c": [][]byte{signer.Certificate[0]}}, node{
			"iss": service, "aud": registry, "sub": "agent", "exp": time.Now().Add(time.Hour).Unix(), "jti": rand.Text(),
			"access": []node{{"type": "repository", "name": "app", "actions": []string{"pull", "push"}}},
		})
		_, _ = io.WriteString(&issued, token+"\n")
		githubReply(w, "application/json", node{"token": token})
	})))
	ip := l.Address(registry).String()
	cert, key := l.CA.IssueFiles(registry)
	config := l.Write("registry.yml", fmt.Sprintf(`{version: 0.1, storage: {inmemory: {}}, http: {addr: "%s:443", tls: {certificate: %q, key: %q}},
		auth: {token: {realm: "https://%s/grant", service: %q, issuer: %[4]q, rootcertbundle: %[6]q}}}`, ip, cert, key, service, registry, l.CA.File))
	l.Start(l.Internet.Command(lab.Need(t, systemsDir+"/usr/bin/docker-registry"), "serve", config)).WaitPort(l.Internet, ip+":443")

	lab.Need(t, "skopeo")
	const script = `set -e; cd; export REGISTRY_AUTH_FILE=~/auth.json
		echo "$REGISTRY_PASSWORD" | skopeo login -u agent --password-stdin registry.example.com
		echo hello >file; tar cf layer.tar file
		skopeo --insecure-policy copy tarball:layer.tar docker://registry.example.com/app
		skopeo --insecure-policy copy docker://registry.example.com/app dir:pulled; ls pulled`
	rules(`"registry.example.com"`)
	l.Run(script).Fails("must have the token service too")
	rules(`"registry.example.com", "auth.example.com"`)
	l.Run(script).Has("manifest.json").OK()
	l.WaitFlow(api.Event{DstHost: registry, Method: http.MethodPut, Credentials: []string{"registry"}})
	l.NoLeak(append(strings.Fields(issued.String()), clientKey)...)
}

func signES256(key any, header, claims node) string {
	part := func(v node) string {
		text, _ := json.Marshal(v)
		return base64.RawURLEncoding.EncodeToString(text)
	}
	text := part(header) + "." + part(claims)
	digest := sha256.Sum256([]byte(text))
	r, s, _ := ecdsa.Sign(rand.Reader, key.(*ecdsa.PrivateKey), digest[:])
	return text + "." + base64.RawURLEncoding.EncodeToString(append(r.FillBytes(make([]byte, 32)), s.FillBytes(make([]byte, 32))...))
}

func TestReadOnlyBehindPgBouncer(t *testing.T) {
	l := newPGLab(t)
	const pooler = "pool.corp.example"
	ip := l.Address(pooler, lab.Private).String()
	config := l.Write("pgbouncer.ini", fmt.Sprintf("[databases]\ncrm = host=%s\n[pgbouncer]\nlisten_addr = %s\nlisten_port = 5432\nunix_socket_dir =\n"+
		"auth_type = scram-sha-256\nauth_file = %s\npool_mode = transaction\nserver_tls_sslmode = require\n",
		l.admin.Config().Host, ip, l.Write("users", fmt.Sprintf("%q %q\n", "agent", pgPassword))))
	l.Rules(strings.NewReplacer(`"db.corp.example"`, `"`+pooler+`"`, `channel_binding = "require"`, "allow_plaintext = true").Replace(pgCredential + pgPolicy("read", "read_only = true", "")))
	s := l.sandbox(l.Serve(), "read")
	start := func() *lab.Process {
		p := l.Start(lab.As("nobody", l.Internet.Command(lab.Need(t, systemsDir+"/usr/sbin/pgbouncer"), config)))
		p.WaitPort(l.Internet, ip+":5432")
		return p
	}
	const psql = `psql -h ` + pooler + ` -Atc "$1"`
	first := start()
	s.Exec(psql, "SELECT 1").Fails("ALTER ROLE")
	first.Stop()
	l.sql("ALTER ROLE agent SET default_transaction_read_only = on")
	start()
	s.Exec(psql, "SELECT body FROM notes").Has("second").OK()
	s.Exec(psql, "SELECT wipe()").Fails("read-only")
	l.expect("SELECT count(*) FROM notes", "2")
}
