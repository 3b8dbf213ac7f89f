//go:build interop

package interop

import (
	"embed"
	"fmt"
	"net/http"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/test/internal/lab"
)

// credentialsDir is where tools/interop/credentials.sh installs.
const credentialsDir = "/var/cache/weir-dev/credentials"

//go:embed testdata/credentials
var credentialScripts embed.FS

func credentialTool(l *lab.Lab, name string) string {
	return lab.Need(l.T, credentialsDir+"/conda/bin/"+name)
}

// credentialLab keeps a secret in a file, and gives a policy every credential that is defined.
func credentialLab(t *testing.T, file, secret, credentials string) *lab.Lab {
	t.Parallel()
	l := lab.New(t)
	var names []string
	for _, m := range regexp.MustCompile(`credential "\w+" ("\w+")`).FindAllStringSubmatch(credentials, -1) {
		names = append(names, m[1])
	}
	l.Rules(fmt.Sprintf(`%s
	policy "p" {
	  credentials = [%s]
	  allow "all" {
	    hosts = ["*.example.com"]
	    ports = [80, 443, "10000-10002"]
	  }
	}`, credentials, strings.Join(names, ", ")))
	l.Write(file, secret)
	scripts, _ := credentialScripts.ReadDir("testdata/credentials")
	for _, script := range scripts {
		text, _ := credentialScripts.ReadFile("testdata/credentials/" + script.Name())
		l.Write("scripts/"+script.Name(), string(text))
	}
	t.Cleanup(func() { l.NoLeak(secret) })
	return l
}

func credentialSandbox(l *lab.Lab, d *lab.Daemon, flags ...string) *lab.Sandbox {
	return d.Create(append(flags, "--mount", credentialsDir+":"+credentialsDir, "--mount", l.Path("scripts")+":/mnt/scripts", "--syscalls", "off",
		"--env", "PATH=/usr/bin:/bin:"+credentialsDir+"/conda/bin", "--env", "PYTHON="+lab.Need(l.T, credentialsDir+"/venv/bin/python"))...)
}

func TestAzure(t *testing.T) {
	key := strings.Repeat("Zq4/Tn8+Wc2Lx6Vb0Hs5J", 4) + "dA=="
	l := credentialLab(t, "key", key, `credential "azure" "c" {
	  hosts   = ["storage.example.com"]
	  account = "acct"
	  key     = file("key")
	}`)
	ip := l.Address("storage.example.com").String()
	cert, certKey := l.CA.IssueFiles("storage.example.com")
	cmd := l.Internet.Command(credentialTool(l, "node"), credentialsDir+"/node/node_modules/.bin/azurite", "--disableTelemetry", "--inMemoryPersistence",
		"--skipApiVersionCheck", "--disableProductStyleUrl", "--cert", cert, "--key", certKey, "--blobHost", ip, "--queueHost", ip, "--tableHost", ip)
	cmd.Env = append(cmd.Env, "AZURITE_ACCOUNTS=acct:"+key)
	l.Start(cmd).WaitPort(l.Internet, ip+":10002")
	s := credentialSandbox(l, l.Serve())

	const script = `$PYTHON /mnt/scripts/azure_storage.py`
	s.Exec(script).OK()
	s.Exec(`AZURE_STORAGE_KEY=d3Jvbmc= ` + script).Fails()
	l.WaitFlow(api.Event{Reason: api.ReasonBadSignature})
	l.Write("key", strings.Replace(key, "Zq4", "Zq5", 1))
	l.Eventually("the wrong key to fail", func() bool { return strings.Contains(s.Exec(script).Stderr, "AuthorizationFailure") })
}

func TestOAuth(t *testing.T) {
	const secret = "Hs5Jd9Rk3Mf7Yp1Ga5Ue9Ci3Ko8Bw2Dt6"
	l := credentialLab(t, "secret", secret, `credential "oauth2" "machine" {
	  hosts         = ["login.example.com"]
	  token_url     = "https://login.example.com/token"
	  client_id     = "machine"
	  client_secret = file("secret")
	}
	credential "oauth2" "person" {
	  hosts         = ["login.example.com"]
	  token_url     = "https://login.example.com/token"
	  env_prefix    = "ME_"
	  client_id     = "person"
	  client_secret = file("secret")
	  refresh_token = file("refresh")
	}`)
	if err := os.Symlink(credentialsDir+"/node/node_modules", l.Path("node_modules")); err != nil {
		t.Fatal(err)
	}
	ip := l.Address("login.example.com").String()
	cert, key := l.CA.IssueFiles("login.example.com")
	provider := l.Start(l.Internet.Command(credentialTool(l, "node"), "scripts/provider.mjs", ip, cert, key, secret))
	provider.WaitPort(l.Internet, ip+":443")
	d := l.Serve()

	const script = `$PYTHON /mnt/scripts/oauth.py`
	s := credentialSandbox(l, d)
	s.Exec(script).Has("PLACEHOLDER", "welcome, machine", `{"sub":"user-1"}`).OK()
	d.Kill()
	d.Start()
	credentialSandbox(l, d).Exec(script).Has(`{"sub":"user-1"}`).OK()
	issued := regexp.MustCompile(`issued (\S+)`).FindAllStringSubmatch(provider.Stdout.String(), -1)
	if len(issued) < 10 {
		t.Errorf("the provider issued %q", issued)
	}
	for _, token := range issued {
		l.NoLeak(token[1])
	}

	l.Write("secret", strings.ToUpper(secret))
	l.Eventually("the wrong secret to fail", func() bool { return strings.Contains(s.Exec(script).Stderr, "invalid_client") })
}

func TestASecretRotatesInVault(t *testing.T) {
	const first, second, token = "first-Hs5Jd9Rk3Mf7Yp1Ga5Ue9Ci3", "second-Ko8Bw2Dt6Nz0Xh4Qs7Lr1Mf", "root-Xh4Qs7Lr1Mf7Yp"
	l := credentialLab(t, "unused", token, `credential "token" "c" {
	  env    = "KEY"
	  hosts  = ["api.example.com"]
	  secret = vault("secret/api", "key")
	}`)
	l.Origin("api.example.com", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = fmt.Fprint(w, map[string]string{"Bearer " + first: "the first", "Bearer " + second: "the second"}[r.Header.Get("Authorization")], ".")
	}))
	address := l.Address("vault.example.com").String() + ":8200"
	vault := func(args ...string) *lab.Process {
		cmd := l.Internet.Command(credentialTool(l, "vault"), args...)
		cmd.Env = append(cmd.Env, "VAULT_ADDR=http://"+address, "VAULT_TOKEN="+token, "HOME="+l.Dir, "AWS_EC2_METADATA_DISABLED=true")
		return l.Start(cmd)
	}
	server := vault("server", "-dev", "-dev-no-store-token", "-dev-root-token-id="+token, "-dev-listen-address="+address)
	server.WaitOutput("Development mode should NOT")
	vault("kv", "put", "secret/api", "key="+first).Wait().OK()
	l.Setenv("VAULT_ADDR", "http://"+address)
	l.Setenv("VAULT_TOKEN", token)
	s := l.Serve().Create()
	answers := func(want string) {
		t.Helper()
		l.Eventually(want, func() bool {
			return strings.Contains(s.Exec(`curl -sS -H "Authorization: Bearer $KEY" https://api.example.com/`).OK(), want)
		})
	}

	answers("the first")
	vault("kv", "put", "secret/api", "key="+second).Wait().OK()
	answers("the second")
	server.Stop()
	answers(`"reason":"upstream"`)
	l.NoLeak(first, second)
	l.Run("true").Fails(`vault("secret/api", "key")`)
}
