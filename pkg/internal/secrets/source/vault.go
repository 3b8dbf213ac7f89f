package source

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"
)

const (
	// vaultTTL is how long a secret rotated in Vault can go unnoticed.
	vaultTTL      = 5 * time.Second
	maxVaultReply = 4 << 20
)

func fromVault(_ string, args []string) (*Ref, error) {
	path, field := strings.Trim(args[0], "/"), args[1]
	return fromText(vaultTTL, func(ctx context.Context) ([]byte, error) {
		v, err := openVault()
		if err != nil {
			return nil, err
		}
		defer v.client.CloseIdleConnections()
		v.renew(ctx)
		return v.read(ctx, path, field)
	}), nil
}

// vault is a Vault or OpenBao server, configured as for their own commands.
type vault struct {
	address *url.URL
	token   string
	client  *http.Client
}

func vaultSetting(name string) string {
	return cmp.Or(os.Getenv("VAULT_"+name), os.Getenv("BAO_"+name))
}

func openVault() (*vault, error) {
	address, err := url.Parse(vaultSetting("ADDR"))
	if err != nil || address.Host == "" && address.Scheme != "unix" {
		return nil, errors.New("set VAULT_ADDR to the server's URL in Weir's environment")
	}
	token := vaultSetting("TOKEN")
	if token == "" {
		home, _ := os.UserHomeDir()
		saved, err := readFile(cmp.Or(vaultSetting("TOKEN_FILE"), filepath.Join(home, ".vault-token")))
		if err != nil {
			return nil, fmt.Errorf("set VAULT_TOKEN or VAULT_TOKEN_FILE in Weir's environment: %w", err)
		}
		token = string(bytes.TrimSpace(saved))
	}
	config := &tls.Config{}
	if path := vaultSetting("CACERT"); path != "" {
		certificates, err := os.ReadFile(path)
		if err != nil {
			return nil, fmt.Errorf("VAULT_CACERT: %w", err)
		}
		if config.RootCAs = x509.NewCertPool(); !config.RootCAs.AppendCertsFromPEM(certificates) {
			return nil, fmt.Errorf("VAULT_CACERT: %s holds no PEM certificate", path)
		}
	}
	if certFile := vaultSetting("CLIENT_CERT"); certFile != "" {
		pair, err := tls.LoadX509KeyPair(certFile, vaultSetting("CLIENT_KEY"))
		if err != nil {
			return nil, fmt.Errorf("VAULT_CLIENT_CERT and VAULT_CLIENT_KEY: %w", err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	transport := &http.Transport{Proxy: http.ProxyFromEnvironment, TLSClientConfig: config}
	if socket := address.Path; address.Scheme == "unix" {
		address, transport.Proxy = &url.URL{Scheme: "http", Host: "localhost"}, nil
		transport.DialContext = func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", socket)
		}
	}
	return &vault{address: address, token: token, client: &http.Client{
		Transport: transport,
		// A redirect would carry the token to another server.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}, nil
}

// read takes the path as `vault kv get` does, or with version 2's "data/" in it.
func (v *vault) read(ctx context.Context, path, field string) ([]byte, error) {
	var mount struct {
		Path    string
		Options struct{ Version string }
	}
	// A token may be unable to ask this. The read below then reports any fault.
	if v.get(ctx, "sys/internal/ui/mounts/"+path, &mount) == nil && mount.Options.Version == "2" {
		if rest, ok := strings.CutPrefix(path, mount.Path); ok && !strings.HasPrefix(rest, "data/") {
			path = mount.Path + "data/" + rest
		}
	}
	var data map[string]any
	if err := v.get(ctx, path, &data); err != nil {
		return nil, err
	}
	if inner, ok := data["data"].(map[string]any); ok && data["metadata"] != nil {
		data = inner
	}
	switch value := data[field].(type) {
	case nil:
		return nil, errors.New("the secret has no such field")
	case string:
		return []byte(value), nil
	default:
		return json.Marshal(value)
	}
}

// renewal says when the token in use is next to be renewed.
var renewal struct {
	sync.Mutex
	token string
	due   time.Time
}

// renew extends the token's life once half of that has passed. A token that cannot be renewed is tried again each minute.
func (v *vault) renew(ctx context.Context) {
	renewal.Lock()
	due := renewal.token != v.token || time.Now().After(renewal.due)
	if due {
		renewal.token, renewal.due = v.token, time.Now().Add(time.Minute)
	}
	renewal.Unlock()
	var reply struct {
		Auth struct {
			Seconds int64 `json:"lease_duration"`
		}
	}
	if due && v.call(ctx, http.MethodPost, "auth/token/renew-self", &reply) == nil && reply.Auth.Seconds > 0 {
		renewal.Lock()
		defer renewal.Unlock()
		renewal.due = time.Now().Add(time.Duration(reply.Auth.Seconds) * time.Second / 2)
	}
}

func (v *vault) get(ctx context.Context, path string, data any) error {
	return v.call(ctx, http.MethodGet, path, &struct{ Data any }{data})
}

func (v *vault) call(ctx context.Context, method, path string, reply any) error {
	req, err := http.NewRequestWithContext(ctx, method, v.address.JoinPath("v1", path).String(), nil)
	if err != nil {
		return err
	}
	req.Header.Set("X-Vault-Token", v.token)
	req.Header.Set("X-Vault-Request", "true")
	if namespace := vaultSetting("NAMESPACE"); namespace != "" {
		req.Header.Set("X-Vault-Namespace", namespace)
	}
	resp, err := v.client.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return fmt.Errorf("the server answered %d %s", resp.StatusCode, http.StatusText(resp.StatusCode))
	}
	decoder := json.NewDecoder(io.LimitReader(resp.Body, maxVaultReply))
	decoder.UseNumber()
	if decoder.Decode(reply) != nil {
		return errors.New("the server's reply is not Vault's JSON")
	}
	return nil
}
