package config

import (
	"net"
	"strconv"

	"github.com/weirproject/weir/pkg/internal/base/hclfile"
)

// KeyPair names the PEM files of a certificate chain and of its key.
type KeyPair struct{ CertFile, KeyFile string }

// API is where the control API listens on TCP, and with which certificate.
type API struct {
	Listen string
	KeyPair
	// Console has the console served there too.
	Console bool
}

func keyPair(r *hclfile.Reader) KeyPair {
	r.Require("cert_file", "key_file")
	return KeyPair{r.File("cert_file"), r.File("key_file")}
}

func listenAddress(r *hclfile.Reader) string {
	address := r.String("listen")
	_, port, _ := net.SplitHostPort(address) // an error leaves no port
	if _, err := strconv.ParseUint(port, 10, 16); r.Require("listen") && err != nil {
		r.Errorf("listen", `listen is an address and a port, such as "192.0.2.7:8443"`)
	}
	return address
}

func (c *Config) decodeAPI(file *hclfile.Reader) {
	if r := file.Block("api"); r != nil {
		c.API = &API{listenAddress(r), keyPair(r), r.Bool("console", false)}
	}
}

func (c *Config) decodeMonitoring(file *hclfile.Reader) {
	c.Profiling = file.Bool("profiling", false)
	if r := file.Block("metrics"); r != nil {
		c.Metrics = listenAddress(r)
	}
}

func (c *Config) decodeCA(file *hclfile.Reader) {
	if r := file.Block("ca"); r != nil {
		c.CA = new(keyPair(r))
	}
}
