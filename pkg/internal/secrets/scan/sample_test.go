package scan

import (
	"bytes"
	"encoding/base64"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"math/big"
	"math/rand/v2"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf16"

	"github.com/weirproject/weir/pkg/internal/wire/coding"
)

// samples has the shape of each kind of secret, written apart from its
// detector. {A20} is twenty random characters of an alphabet below, so that
// nothing in the repository looks like a live key.
var samples = map[string]string{
	"aws-access-key": "AKIA{T16}", "aws-session-key": "ASIAQ{T15}", "aws-secret-key": "aws_secret_access_key = {B40}",
	"aws-session-token": "IQoJb3JpZ2luX2Vj{B400}", "aws-bedrock-key": "ABSKQmVkcm9ja0FQSUtleS{B110}",
	"google-api-key": "AIzaSy{U32}a", "google-oauth-secret": "GOCSPX-{U28}", "google-access-token": "ya29.a0{U180}",
	"azure-storage-key": "AccountKey={B86}==", "azure-shared-access-key": "SharedAccessKey={B43}=",
	"azure-client-secret": "{A3}8Q~{A34}", "alibaba-access-key": "LTAI{A20}", "digitalocean-token": "dop_v1_{H64}",
	"cloudflare-origin-key": "v1.0-{H24}-{H146}", "fly-token": "fm2_{B300}", "heroku-key": "HRKU-AA{A58}",
	"netlify-token": "nfp_{A36}", "vercel-token": "vcp_{A56}", "vault-token": "hvs.CAES{A91}",
	"terraform-token": "{A14}.atlasv1.{A67}", "pulumi-token": "pul-{H40}", "doppler-token": "dp.pt.{A43}",
	"tailscale-key": "tskey-auth-{A12}CNTRL-{A33}", "onepassword-token": "ops_eyJ{A600}", "grafana-token": "glsa_{A32}_{H8}",
	"grafana-cloud-token": "glc_eyJ{A120}", "sentry-token": "sntryu_{H64}", "newrelic-key": "NRAK-{T27}",
	"dynatrace-token": "dt0c01.{T24}.{T64}",

	"github-token": "ghp_{A30}{crc62}", "github-fine-grained-token": "github_pat_{A22}_{A59}",
	"github-app-token": "ghs_{D7}_eyJ{U40}.eyJ{U370}.{U86}", "gitlab-token": "glpat-{A20}",
	"gitlab-routable-token": "glpat-{A37}.01.11{crc36}", "gitlab-service-token": "gldt-{A20}",
	"atlassian-token": "ATATT3xFfGF0{U171}={T8}", "bitbucket-password": "ATBB{A24}{D8}", "sourcegraph-token": "sgp_{H16}_{H40}",
	"circleci-token": "CCIPAT_{A22}_{H40}", "buildkite-token": "bkua_{H40}", "npm-token": "npm_{A30}{crc62}",
	"pypi-token": "pypi-AgEIcHlwaS5vcmc{U150}", "rubygems-key": "rubygems_{H48}", "nuget-key": "oy2a{L42}",
	"clojars-token": "CLOJARS_{H60}", "docker-token": "dckr_pat_{U27}", "artifactory-key": "AKCp{A69}", "postman-key": "PMAK-{H24}-{H34}",

	"stripe-key": "sk_live_51{A97}", "stripe-test-key": "sk_test_{A24}", "webhook-secret": "whsec_{A32}", "square-token": "sq0atp-{A22}",
	"braintree-token": "access_token$production${L16}${H32}", "shopify-token": "shpat_{H32}",
	"plaid-token": "access-production-{H8}-{H4}-{H4}-{H4}-{H12}", "flutterwave-key": "FLWSECK_TEST-{H32}-X",
	"paddle-key": "pdl_live_apikey_{L26}_{A22}_{A3}", "easypost-key": "EZAK{A54}", "shippo-token": "shippo_live_{H40}",

	"slack-token": "xoxb-{D12}-{D13}-{A24}", "slack-app-token": "xapp-1-A{T10}-{D13}-{H64}", "slack-refresh-token": "xoxe-1-{A146}",
	"slack-webhook": "https://hooks.slack.com/services/T{T8}/B{T10}/{A24}", "discord-webhook": "https://discord.com/api/webhooks/{D19}/{U68}",
	"telegram-token": "{D10}:AAF{A32}", "twilio-key": "SK{H32}", "sendgrid-key": "SG.{U22}.{U42}a", "mailgun-key": "key-{H32}",
	"brevo-key": "xkeysib-{H64}-{A16}", "linear-key": "lin_api_{A40}", "notion-token": "ntn_{D11}{A35}", "figma-token": "figd_{U40}",
	"hubspot-token": "pat-na1-{H8}-{H4}-{H4}-{H4}-{H12}",

	"anthropic-key": "sk-ant-api03-{U93}AA", "openai-key": "sk-proj-{U74}T3BlbkFJ{U73}A", "openai-project-key": "sk-proj-{A48}",
	"openai-style-key": "sk-{A48}", "openrouter-key": "sk-or-v1-{H64}", "huggingface-token": "hf_{W34}", "groq-key": "gsk_{A52}",
	"xai-key": "xai-{A80}", "perplexity-key": "pplx-{A48}", "replicate-token": "r8_{A37}", "nvidia-key": "nvapi-{U64}",
	"pinecone-key": "pcsk_{A6}_{A63}", "langsmith-key": "lsv2_pt_{H32}_{H10}", "tavily-key": "tvly-dev-{A32}",

	"private-key": "-----BEGIN RSA PRIVATE {K}-----\n{B64}\n{B64}\n{B64}\n{B64}\n{B64}\n-----END RSA PRIVATE {K}-----",
	"putty-key":   "Private-Lines: 14\r\n{B64}\r\n", "age-key": "AGE-SECRET-KEY-1{E58}", "databricks-token": "dapi{H32}",
	"planetscale-token": "pscale_pw_{A43}", "supabase-token": "sbp_{H40}", "connection-string": "postgres://app:{A16}@db.internal/app",
	"jwt": "eyJhbGciOiJIUzI1NiJ9.eyJ{A60}.{A43}", "assigned-secret": `SERVICE_TOKEN="7{A40}"`,
}

var (
	slot      = regexp.MustCompile(`\{([A-Z])(\d+)\}`)
	alphabets = map[string]string{
		"A": alnum, "B": stdAlphabet, "U": urlAlphabet, "W": alnum[:52], "L": alnum[26:], "D": alnum[52:],
		"H": "0123456789abcdef", "T": alnum[:26] + "234567", "E": "QPZRY9X8GF2TVDW0S3JN54KHCE6MUA7L",
	}
)

func seeded(seed uint64) *rand.Rand { return rand.New(rand.NewPCG(seed, 1)) }

func fill(r *rand.Rand, shape string) string {
	s := slot.ReplaceAllStringFunc(strings.ReplaceAll(shape, "{K}", "KEY"), func(m string) string {
		n, _ := strconv.Atoi(m[2 : len(m)-1])
		out, alphabet := make([]byte, n), alphabets[m[1:2]]
		for i := range out {
			out[i] = alphabet[r.IntN(len(alphabet))]
		}
		return string(out)
	})
	sum := func(s string) *big.Int { return big.NewInt(int64(crc32.ChecksumIEEE([]byte(s)))) }
	if body, ok := strings.CutSuffix(s, "{crc62}"); ok {
		// big.Int has its small letters before the capitals.
		return body + strings.Map(func(c rune) rune {
			if c > '9' {
				c ^= 0x20
			}
			return c
		}, fmt.Sprintf("%06s", sum(body[4:]).Text(62)))
	}
	if body, ok := strings.CutSuffix(s, "{crc36}"); ok {
		return body + fmt.Sprintf("%07s", sum(body).Text(36))
	}
	return s
}

func each(format, s string) string {
	var b strings.Builder
	for i := range len(s) {
		fmt.Fprintf(&b, format, s[i])
	}
	return b.String()
}

func b64(s string) string { return base64.StdEncoding.EncodeToString([]byte(s)) }

func wrapped(s string, width int, lineEnd string) string {
	return string(bytes.Join(slices.Collect(slices.Chunk([]byte(s), width)), []byte(lineEnd)))
}

func compress(name, s string) string {
	var b bytes.Buffer
	w := coding.Named(name).NewWriter(&b)
	_, _ = io.WriteString(w, s)
	_ = w.Close()
	return b.String()
}

var (
	inJSON = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`, "\r", `\r`, "/", `\/`, "+", `\u002B`).Replace
	inForm = strings.NewReplacer("%", "%25", " ", "%20", "\n", "%0A", "\r", "%0D", "/", "%2F", "+", "%2B", "=", "%3D", ":", "%3A", `"`, "%22").Replace
)

func toUTF16(s string, bigEndian bool) string {
	var b []byte
	for _, unit := range utf16.Encode([]rune(s)) {
		if bigEndian {
			b = binary.BigEndian.AppendUint16(b, unit)
		} else {
			b = binary.LittleEndian.AppendUint16(b, unit)
		}
	}
	return string(b)
}

// coloured marks two stretches, as grep does.
func coloured(s string) string {
	const on, off = "\x1b[01;31m\x1b[K", "\x1b[m\x1b[K"
	return on + s[:2] + off + s[2:len(s)*3/4] + on + s[len(s)*3/4:] + off
}

const prose = "Some ordinary words, and then a few more of them: "

// encodings are the ways of writing a text that need no header.
var encodings = map[string]func(string) string{
	"plain":            func(s string) string { return s },
	"json":             func(s string) string { return `{"text":"` + inJSON("line\n"+s+"\n") + `"}` },
	"json in json":     func(s string) string { return `"` + inJSON(inJSON("line\n"+s+"\n")) + `"` },
	"json unicode":     func(s string) string { return each(`\u%04x`, s) },
	"form":             func(s string) string { return "a=" + inForm("x "+s+" y") },
	"percent":          func(s string) string { return each("%%%02X", s) },
	"percent twice":    func(s string) string { return each("%%25%02x", s) },
	"hex":              func(s string) string { return hex.EncodeToString([]byte(s)) },
	"hex shifted":      func(s string) string { return "f" + each("%02X", s) },
	"base64":           b64,
	"base64 +1":        func(s string) string { return b64("x" + s + "y") },
	"base64 +2":        func(s string) string { return b64("\xff\xfe" + s + "\xfd") },
	"base64 glued":     func(s string) string { return "path/" + b64(s) },
	"base64url":        func(s string) string { return base64.RawURLEncoding.EncodeToString([]byte("??>" + s + " ~~~")) },
	"base64 lines":     func(s string) string { return wrapped(b64(prose+s), 76, "\r\n") },
	"base64 in yaml":   func(s string) string { return wrapped(b64(prose+s), 64, "\n    ") },
	"base64 in json":   func(s string) string { return inJSON(wrapped(b64(prose+"??? "+s), 76, "\n")) },
	"base64 in form":   func(s string) string { return inForm(b64("??? >>> " + s)) },
	"base64 twice":     func(s string) string { return b64(b64(s)) },
	"base64 of json":   func(s string) string { return b64(`{"key":"` + inJSON(s) + `"}`) },
	"base64 of gzip":   func(s string) string { return b64(compress("gzip", prose+prose+s)) },
	"base64 of zlib":   func(s string) string { return b64(compress("deflate", prose+prose+s)) },
	"colour":           coloured,
	"colour in json":   func(s string) string { return inJSONString(coloured(s)) },
	"utf-16le":         func(s string) string { return toUTF16("\ufeff"+s, false) },
	"utf-16be":         func(s string) string { return toUTF16("→ "+s, true) },
	"utf-16 in json":   func(s string) string { return `"` + inJSONString(toUTF16(s, true)) + `"` },
	"base64 of utf-16": func(s string) string { return b64(toUTF16(s, false)) },
	"base64 of zip":    func(s string) string { return inJSON(b64(zipped(prose, prose+prose+s))) },
	"multipart, zlib": func(s string) string {
		return "--b\r\nContent-Type: a/b\r\n\r\n" + compress("deflate", prose+prose+s) + "\r\n--b--"
	},
	"multipart, gzip": func(s string) string {
		return "--b\r\nContent-Type: a/b\r\n\r\n" + compress("gzip", prose+prose+s) + "\r\n--b--"
	},
}

var errStop = errors.New("stopped")

// findings collects what a scan reports, and stops it at a precise one if asked.
type findings struct {
	list []Finding
	stop bool
}

func (f *findings) watch() Watch {
	return Watch{Found: func(found Finding) error {
		if f.list = append(f.list, found); f.stop && found.Precise {
			return errStop
		}
		return nil
	}}
}

func (f *findings) has(detector string) bool {
	return slices.ContainsFunc(f.list, func(f Finding) bool { return f.Detector == detector })
}

func (f *findings) precise() bool {
	return slices.ContainsFunc(f.list, func(f Finding) bool { return f.Precise })
}

func (f *findings) unscannable() bool { return f.has("") }

func whole(s *Scanner, body string, headers ...string) *findings {
	f := new(findings)
	_ = s.Whole([]byte(body), header(headers...), f.watch())
	return f
}

func header(lines ...string) http.Header {
	h := http.Header{}
	for _, line := range lines {
		name, value, _ := strings.Cut(line, ": ")
		h.Add(name, value)
	}
	return h
}

// pieces returns a text in reads of the sizes that next gives.
type pieces struct {
	text string
	next func() int
}

func (p *pieces) Read(b []byte) (int, error) {
	if p.text == "" {
		return 0, io.EOF
	}
	n := copy(b[:min(len(b), p.next())], p.text)
	p.text = p.text[n:]
	return n, nil
}

func inPieces(text string, size int) io.Reader { return &pieces{text, func() int { return size }} }
