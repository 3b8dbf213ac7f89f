package api

import "embed"

// Source holds this package's files. The OpenAPI description takes its text from their comments.
//
//go:embed *.go
var Source embed.FS
