// Package detectors embeds the detector blocks that Weir ships. It exists
// because Go embeds only files beside the source, and is no API.
package detectors

import "embed"

// Files holds the blocks.
//
//go:embed *.hcl
var Files embed.FS
