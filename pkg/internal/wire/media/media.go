// Package media says what a Content-Type means, so that the rules, credentials,
// redaction and metering agree on it.
package media

import "strings"

// Type returns the media type of a Content-Type, in lower case and without its parameters.
func Type(contentType string) string {
	typ, _, _ := strings.Cut(contentType, ";")
	return strings.ToLower(strings.TrimSpace(typ))
}

// IsJSON reports whether a media type is that of one JSON document.
func IsJSON(typ string) bool {
	_, subtype, _ := strings.Cut(typ, "/")
	return subtype == "json" || subtype == "x-json" || strings.HasSuffix(subtype, "+json") ||
		subtype == "x-amz-json" || strings.HasPrefix(subtype, "x-amz-json-")
}

// IsJSONLines reports whether a media type is that of one JSON document a line.
func IsJSONLines(typ string) bool {
	return strings.Contains(typ, "ndjson") || strings.Contains(typ, "jsonl")
}

// MayBeJSON reports whether a lenient server might read a body of this type as
// JSON. It is for checks that must miss none, and holds for all of the above.
func MayBeJSON(typ string) bool { return strings.Contains(typ, "json") }
