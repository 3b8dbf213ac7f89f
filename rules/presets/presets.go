// Package presets holds the rulesets that are built into Weir, one to a file
// of the same name. It is no API: it exists because go:embed cannot reach up.
package presets

import "embed"

// Files are the presets, each with its tests.
//
//go:embed *.hcl
var Files embed.FS
