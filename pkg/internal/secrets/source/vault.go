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
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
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
	if err != nil || address.Host == "" {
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
	return &vault{address: address, token: token, client: &http.Client{
		Transport: &http.Transport{Proxy: http.ProxyFromEnvironment, TLSClientConfig: config},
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

func (v *vault) get(ctx context.Context, path string, data any) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, v.address.JoinPath("v1", path).String(), nil)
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
	if decoder.Decode(&struct{ Data any }{data}) != nil {
		return errors.New("the server's reply is not Vault's JSON")
	}
	return nil
}
