package config

import (
	"regexp"
	"strings"
	"time"

	"github.com/weirproject/weir/pkg/internal/base/hclfile"
	"github.com/weirproject/weir/pkg/internal/base/nomad"
	"github.com/weirproject/weir/pkg/internal/secrets/source"
)

// Fleet says where the fleet that a node belongs to keeps its state.
type Fleet struct {
	Nomad nomad.Settings
	// Prefix starts the paths of its variables.
	Prefix string
	// Grace is how long a node that is cut off may go on using credentials.
	Grace time.Duration
}

// DefaultFleet returns the settings of an empty fleet block.
func DefaultFleet() *Fleet { return &Fleet{Prefix: "weir", Grace: 2 * time.Minute} }

var variablePrefix = regexp.MustCompile(`^[\w~-][\w~/-]{0,63}$`)

func (c *Config) decodeFleet(file *hclfile.Reader) {
	r := file.Block("fleet")
	if r == nil {
		return
	}
	f := DefaultFleet()
	f.Nomad = nomad.Settings{
		Address: r.String("address"), Namespace: r.String("namespace"),
		CAFile: r.File("ca_file"), CertFile: r.File("cert_file"), KeyFile: r.File("key_file"),
	}
	if err := nomad.CheckAddress(f.Nomad.Address); err != nil && f.Nomad.Address != "" {
		r.Errorf("address", "%v", err)
	}
	if r.Has("cert_file") || r.Has("key_file") {
		r.Require("cert_file", "key_file")
	}
	if token := source.Attr(r, "token"); token != nil {
		if f.Nomad.Token = token.Read; strings.HasPrefix(token.String(), "nomad(") {
			r.Errorf("token", "the token for Nomad cannot itself come from Nomad")
		}
	}
	if f.Prefix = strings.Trim(r.StringOr("prefix", f.Prefix), "/"); !variablePrefix.MatchString(f.Prefix) {
		r.Errorf("prefix", "a prefix has 1 to 64 letters, digits, and characters of - _ ~ /")
	}
	if f.Grace = r.Duration("grace", f.Grace); f.Grace < 5*time.Second || f.Grace > 24*time.Hour {
		r.Errorf("grace", `grace must be from "5s" to "24h"`)
	}
	c.Fleet = f
}
