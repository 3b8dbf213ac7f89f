package broker

import (
	"crypto/rand"
	"math/big"
	"regexp"
	"strings"
)

const (
	marker = "PLACEHOLDER"
	// minPlaceholder keeps a short password's placeholder from being guessed,
	// or from turning up in other text by chance.
	minPlaceholder = 12
	// minRandom is the least number of random characters after the marker.
	// Five is what an AWS key id has room for.
	minRandom = 5

	digits = "0123456789"
	upper  = "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
	lower  = "abcdefghijklmnopqrstuvwxyz"
	base32 = upper + "234567"
	base62 = digits + upper + lower
)

var (
	// providerPrefix matches the starts that providers document, which are the
	// same for all their customers.
	providerPrefix = regexp.MustCompile(`^(sk-ant-[a-z]+\d\d-|sk-(proj|svcacct|admin|or-v1|lf)-|sk-|[sr]k_(live|test)_|whsec_|` +
		`github_pat_|gh[pousr]_|gl(pat|dt|rt|ptt|cbt)-|xox[a-z]\.xox[a-z]-|xox[a-z]-|xapp-|npm_|pypi-|hf_|dckr_pat_|` +
		`A[KS]IA|AIza|GOCSPX-|ya29\.|1//|SG\.|hv[sb]\.|lin_api_|dop_v1_|shp(at|ca|ss)_|ATATT|dapi|PMAK-|tskey-[a-z]+-)`)
	// likelyPrefix matches the start of others' keys. The long run after it
	// tells a key from a passphrase, none of which may be given away.
	likelyPrefix = regexp.MustCompile(`^([a-z]{2,8}[_-](?:(?:live|test|prod|dev|api|key|pat|sk)[_-])?|\d{6,12}:)[A-Za-z0-9_-]?[A-Za-z0-9]{12}`)
	// publicSuffix matches base64's padding, and Mailchimp's data centre.
	publicSuffix = regexp.MustCompile(`(={1,2}|-us\d{1,2})$`)
	signedJWT    = regexp.MustCompile(`^(eyJ[\w-]+\.eyJ[\w-]+\.)[\w-]{32,}$`)
)

// imitate returns a new placeholder that a client would take for the secret.
// It gives away the secret's length, its alphabet and its public parts.
func imitate(secret string) string {
	if m := signedJWT.FindStringSubmatch(secret); m != nil {
		// Clients read the claims. They are of no use without the signature.
		return m[1] + fill(len(secret)-len(m[1])-1, "_", base62) + "A"
	}
	prefix, suffix := prefixOf(secret), publicSuffix.FindString(secret)
	if len(secret)-len(prefix)-len(suffix) < 8 {
		prefix, suffix = "", ""
	}
	body := secret[len(prefix) : len(secret)-len(suffix)]
	n := max(len(body), minPlaceholder-len(prefix))
	if strings.HasPrefix(suffix, "=") {
		n, suffix = n-1, "A"+suffix // strict decoders want the spare bits clear
	}
	alphabet := base62
	for _, narrow := range []string{digits, digits + "abcdef", digits + "ABCDEF", base32, digits + upper} {
		if strings.Trim(body, narrow+"-") == "" {
			alphabet = narrow
			break
		}
	}
	if prefix == "" && len(alphabet) <= 16 && len(body)-strings.Count(body, "-") >= minPlaceholder {
		// Clients decode hex and parse UUIDs, so the marker does not fit.
		return strings.Map(func(c rune) rune {
			if c == '-' {
				return c
			}
			return rune(random(1, alphabet)[0])
		}, body) + publicSuffix.FindString(suffix)
	}
	gap := ""
	if strings.Contains(secret, "_") {
		gap = "_"
	}
	return prefix + fill(n, gap, alphabet) + suffix
}

func prefixOf(secret string) string {
	if prefix := providerPrefix.FindString(secret); prefix != "" {
		return prefix
	}
	if m := likelyPrefix.FindStringSubmatch(secret); m != nil {
		return m[1]
	}
	return ""
}

// fill returns n random characters, of which the marker is the first if it fits.
func fill(n int, gap, alphabet string) string {
	if rest := n - len(marker) - len(gap); rest >= minRandom {
		return marker + gap + random(rest, alphabet)
	}
	return random(n, alphabet)
}

func random(n int, alphabet string) string {
	out, size := make([]byte, n), big.NewInt(int64(len(alphabet)))
	for i := range out {
		k, _ := rand.Int(rand.Reader, size) // the system's generator never fails
		out[i] = alphabet[k.Int64()]
	}
	return string(out)
}

// marked returns where text has the marker as fill writes it, or -1. That
// recognises the placeholders of other nodes, and of sandboxes that are gone.
func marked(text string) int {
	i := strings.Index(text, marker)
	if i < 0 {
		return -1
	}
	rest := strings.TrimPrefix(text[i+len(marker):], "_")
	if len(rest) < minRandom || strings.Trim(rest[:minRandom], base62) != "" {
		return -1
	}
	return i
}

// words splits a slot's value at the punctuation that schemes put around a
// credential. Padding stays with its word.
func words(value string) (list []string) {
	for _, word := range strings.FieldsFunc(value, func(c rune) bool { return strings.ContainsRune(" \t,;:\"", c) }) {
		list = append(list, word)
		if _, after, _ := strings.Cut(word, "="); strings.Trim(after, "=") != "" {
			list = append(list, after)
		}
	}
	return list
}
