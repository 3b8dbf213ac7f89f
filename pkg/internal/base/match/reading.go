package match

import (
	"encoding/hex"
	"slices"
	"strings"
)

// MaxReadings is the most ways in which a path may be readable. Real paths,
// even those that embed a URL, have about a tenth as many.
const MaxReadings = 256

// maxReadingBytes lowers that number for very long paths, to bound the work.
const maxReadingBytes = 1 << 20

// steps are what one server or another does to a path before it routes it.
var steps = []func(string) string{
	decodePlain,
	decodeAll,
	func(p string) string { return strings.ReplaceAll(p, `\`, "/") },
	dropParameters,
	mergeSlashes,
	resolveDots,
	cutShort,
}

// Readings returns the paths that a server might take a raw path for, the raw
// one first. Servers apply different steps in different orders, and a path can
// be built to look harmless both raw and fully normalised, so it tries every
// combination. It returns false if there are more than MaxReadings.
func Readings(path string) ([]string, bool) {
	readings := []string{Escaped(path)}
	if p := readings[0]; !strings.ContainsAny(p, `%\;?#`) && !strings.Contains(p, "//") && !strings.Contains(p, "/.") {
		return readings, true
	}
	seen := map[string]bool{readings[0]: true}
	for i := 0; i < len(readings); i++ {
		for _, step := range steps {
			next := step(readings[i])
			if seen[next] {
				continue
			}
			if len(readings) == MaxReadings || len(readings)*len(path) > maxReadingBytes {
				return readings, false
			}
			seen[next] = true
			readings = append(readings, next)
		}
	}
	return readings, true
}

// Escaped removes the differences that no server sees: escapes get upper-case
// digits, and bytes that cannot stand in a path are escaped.
func Escaped(path string) string {
	if !strings.ContainsFunc(path, func(r rune) bool { return r == '%' || r <= ' ' || r > '~' }) {
		return path
	}
	return recode(path, func(byte) bool { return false })
}

// decodePlain decodes the escapes that do not change a path's structure.
func decodePlain(path string) string {
	return recode(path, func(c byte) bool { return !strings.ContainsRune(`/\;%?#`, rune(c)) })
}

func decodeAll(path string) string {
	// %25 can make a new escape, whose digits may be in lower case.
	return Escaped(recode(path, func(byte) bool { return true }))
}

// recode decodes the escapes that decode selects. Unprintable bytes always come
// out escaped, and %2A stays, so that in a pattern it never becomes a wildcard.
func recode(path string, decode func(byte) bool) string {
	const digits = "0123456789ABCDEF"
	out := make([]byte, 0, len(path))
	for i := 0; i < len(path); i++ {
		c, escape := path[i], false
		var b [1]byte
		if c == '%' && i+2 < len(path) {
			if _, err := hex.Decode(b[:], []byte(path[i+1:i+3])); err == nil {
				c, escape = b[0], b[0] == '*' || !decode(b[0])
				i += 2
			}
		}
		if escape || c <= ' ' || c > '~' {
			out = append(out, '%', digits[c>>4], digits[c&15])
		} else {
			out = append(out, c)
		}
	}
	return string(out)
}

// dropParameters removes ";name=value" from each segment, as Java's servers do.
func dropParameters(path string) string {
	if !strings.Contains(path, ";") {
		return path
	}
	segments := strings.Split(path, "/")
	for i, s := range segments {
		segments[i], _, _ = strings.Cut(s, ";")
	}
	return strings.Join(segments, "/")
}

func mergeSlashes(path string) string {
	for strings.Contains(path, "//") {
		path = strings.ReplaceAll(path, "//", "/")
	}
	return path
}

// resolveDots follows RFC 3986, section 5.2.4.
func resolveDots(path string) string {
	if !strings.Contains(path, "/.") {
		return path
	}
	segments := strings.Split(path, "/")
	out := slices.Clone(segments[:1])
	for i, s := range segments[1:] {
		if s != "." && s != ".." {
			out = append(out, s)
			continue
		}
		if s == ".." && len(out) > 1 {
			out = out[:len(out)-1]
		}
		if i == len(segments)-2 {
			out = append(out, "")
		}
	}
	return strings.Join(out, "/")
}

// cutShort ends the path where C, or a second parse of the URL, would.
func cutShort(path string) string {
	if n := strings.IndexAny(path, "?#"); n >= 0 {
		path = path[:n]
	}
	path, _, _ = strings.Cut(path, "%00")
	return path
}
