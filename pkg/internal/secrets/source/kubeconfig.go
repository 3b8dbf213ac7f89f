package source

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/weirproject/weir/pkg/internal/base/hclfile"
)

// Cluster is what one context of a kubeconfig comes to, with its files read and its plugin run.
type Cluster struct {
	Server, ServerName, Namespace string
	// CA, Certificate and Key are PEM.
	CA, Certificate, Key, Token string
}

type kubeconfig struct {
	Current  string `yaml:"current-context"`
	Contexts []struct {
		Name    string
		Context struct{ Cluster, User, Namespace string }
	}
	Clusters []struct {
		Name    string
		Cluster map[string]any
	}
	Users []struct {
		Name string
		User struct {
			Exec   *kubePlugin
			Fields map[string]any `yaml:",inline"`
		}
	}
}

type kubePlugin struct {
	APIVersion     string `yaml:"apiVersion"`
	Command        string
	Args           []string
	Env            []struct{ Name, Value string }
	ProvideCluster bool `yaml:"provideClusterInfo"`
}

// Kubeconfig returns a reference to a Cluster in JSON. An empty name stands for the file's current context.
func Kubeconfig(path, name string) *Ref {
	return Derived(fmt.Sprintf("the kubeconfig %s, with any plugin that it runs", path), []string{"kubeconfig", path, name}, func(ctx context.Context) (Value, error) {
		c, ttl, err := readKubeconfig(ctx, path, name)
		if err != nil {
			return Value{}, err
		}
		text, err := json.Marshal(c)
		return Value{text, ttl}, err
	})
}

func readKubeconfig(ctx context.Context, path, name string) (c Cluster, ttl time.Duration, err error) {
	text, err := hclfile.ReadLimited(path)
	if err != nil {
		return c, 0, err
	}
	var file kubeconfig
	if yaml.Unmarshal(text, &file) != nil {
		return c, 0, errors.New("it is not a kubeconfig in YAML or JSON") // the parser's words may quote a secret
	}
	name = cmp.Or(name, file.Current)
	var cluster, user map[string]any
	var plugin *kubePlugin
	for _, entry := range file.Contexts {
		if entry.Name != name {
			continue
		}
		c.Namespace = entry.Context.Namespace
		for _, other := range file.Clusters {
			if other.Name == entry.Context.Cluster {
				cluster = other.Cluster
			}
		}
		for _, other := range file.Users {
			if other.Name == entry.Context.User {
				user, plugin = other.User.Fields, other.User.Exec
			}
		}
	}
	// field returns what is given in place, or else in a file.
	field := func(section map[string]any, inPlace, inFile string) string {
		if value, _ := section[inPlace].(string); strings.HasSuffix(inPlace, "-data") && value != "" {
			plain, bad := base64.StdEncoding.DecodeString(value)
			err = cmp.Or(err, bad)
			return string(plain)
		} else if other, _ := section[inFile].(string); value == "" && other != "" {
			plain, unread := readFile(beside(path, other))
			err = cmp.Or(err, unread)
			return strings.TrimSpace(string(plain))
		} else {
			return value
		}
	}
	c.Server, c.ServerName = field(cluster, "server", ""), field(cluster, "tls-server-name", "")
	c.CA, c.Token = field(cluster, "certificate-authority-data", "certificate-authority"), field(user, "token", "tokenFile")
	c.Certificate, c.Key = field(user, "client-certificate-data", "client-certificate"), field(user, "client-key-data", "client-key")
	switch {
	case err != nil:
		return c, 0, err
	case !strings.HasPrefix(c.Server, "https://"):
		return c, 0, fmt.Errorf("it has no context %q with an https server", name)
	case cluster["insecure-skip-tls-verify"] == true:
		return c, 0, errors.New("every server is verified: replace insecure-skip-tls-verify with certificate-authority")
	case slices.ContainsFunc([]string{"as", "as-groups", "as-uid"}, func(key string) bool { return user[key] != nil }):
		return c, 0, errors.New("its user impersonates another, which Weir would not do: give a user with only the rights that the agent needs")
	case plugin != nil:
		if ttl, err = plugin.run(ctx, path, &c); err != nil {
			return c, 0, fmt.Errorf("its plugin %s: %w", plugin.Command, err)
		}
	}
	if c.Token == "" && c.Key == "" {
		err = fmt.Errorf("the user of its context %q has no token, client certificate or exec plugin", name)
	}
	return c, max(ttl, localTTL), err
}

func beside(file, name string) string {
	if filepath.IsAbs(name) {
		return name
	}
	return filepath.Join(filepath.Dir(file), name)
}

// run asks the plugin for a credential, and returns for how long that may be used.
func (p *kubePlugin) run(ctx context.Context, path string, c *Cluster) (time.Duration, error) {
	spec := map[string]any{"interactive": false}
	if p.ProvideCluster {
		spec["cluster"] = map[string]any{"server": c.Server, "tls-server-name": c.ServerName, "certificate-authority-data": []byte(c.CA)}
	}
	info, _ := json.Marshal(map[string]any{"apiVersion": p.APIVersion, "kind": "ExecCredential", "spec": spec}) // these types cannot fail
	env := append(os.Environ(), "KUBERNETES_EXEC_INFO="+string(info))
	for _, v := range p.Env {
		env = append(env, v.Name+"="+v.Value)
	}
	out, err := runCommand(ctx, filepath.Dir(path), append([]string{p.Command}, p.Args...), env)
	if err != nil {
		return 0, err
	}
	var answer struct {
		Status struct {
			Token, ClientCertificateData, ClientKeyData string
			ExpirationTimestamp                         time.Time
		}
	}
	if json.Unmarshal(out, &answer) != nil {
		return 0, errors.New("it printed no ExecCredential")
	}
	s := answer.Status
	c.Token, c.Certificate, c.Key = s.Token, cmp.Or(s.ClientCertificateData, c.Certificate), cmp.Or(s.ClientKeyData, c.Key)
	// A changed file is seen within five minutes, however long the credential lasts.
	return min(max(time.Until(s.ExpirationTimestamp)/2, execTTL), 5*time.Minute), nil
}
