package scan

import (
	"encoding/base32"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/weirproject/weir/pkg/internal/base/hclfile"
	"github.com/weirproject/weir/pkg/internal/wire/request"
)

var shipped = Builtin().Scanner(nil)

func TestEveryKindInEveryEncoding(t *testing.T) {
	if n := len(Builtin().list); n != len(samples) || n < 60 {
		t.Errorf("%d detectors, %d samples", n, len(samples))
	}
	r := seeded(1)
	for _, d := range slices.Repeat(Builtin().list, 3) {
		secret := fill(r, samples[d.Name])
		for name, encode := range encodings {
			text := encode(secret)
			if f := whole(shipped, text); !f.has(d.Name) || d.Precise && !f.precise() {
				t.Errorf("%s as %s: %v in %.200q", d.Name, name, f.list, text)
			}
		}
	}
}

func TestHeldSecretsInEveryEncoding(t *testing.T) {
	r := seeded(2)
	for _, shape := range []string{"{A8}", "{H32}", "{B40}", `p/{A3} &"{A9}%41`, `{A9}\n{A9}`, "a\n{A30}", "ü{A20}", "{A3000}"} {
		secret := fill(r, shape)
		s := Builtin().Scanner([]Held{{"db", []byte(secret)}})
		for name, encode := range encodings {
			// Too short to be noticed under two encodings, or no text, or no such escape.
			if len(secret) < 20 && (name == "base64 twice" || name == "base64 of json") || shape[0] > 'z'+1 && name != "plain" && name != "base64 +1" {
				continue
			}
			if strings.Contains(secret, `\`) && name == "json in json" || strings.Contains(secret, "%") && strings.HasSuffix(name, "r in json") {
				continue
			}
			text := encode(secret)
			if !whole(s, text).has("held:db") {
				t.Errorf("%q as %s: not found in %.200q", shape, name, text)
			}
			if whole(shipped, text).precise() {
				t.Errorf("%q as %s: found without being held", shape, name)
			}
		}
	}
}

func TestNeverRefused(t *testing.T) {
	r := seeded(3)
	for _, shape := range []string{
		"AKIA" + "IOSFODNN7EXAMPLE", "AKIA" + "I44QH8DHBEXAMPLE",
		"aws_secret_access_key = wJalrXUtnFEMI/K7MDENG/bPxRfiCY" + "EXAMPLEKEY",
		"sk_live_PLACEHOLDER_{H24}", "sk_live_PLACEHOLDER{A24}", "AKIAPLACEHOLDER{T5}", "ghp_PLACEHOLDER{A19}{crc62}",
		"sk-ant-api03-PLACEHOLDER_{U83}", "sk_live_" + strings.Repeat("x", 24), "sk_live_" + alnum[26:50],
		"sk_test_" + "4eC39HqLyjWDarjtT1zdp7dc", "ghp_{A36}", "npm_config_registry_{A30}", "ASIAPACIFICSOUTHEAST",
		"postgres://app:{A16}@localhost:5432/app", `{"type":"thinking","signature":"Eq{B900}=="}`,
		`"integrity": "sha512-{B86}=="`, "{B200}AKIA{T16}{B200}", "{B99}+AIza{A35}/{B99}", "MKV{T9}ASIAQ{T15}{T30}",
		"task-{A48}", "-----BEGIN PRIVATE {K}-----\n...\n-----END PRIVATE {K}-----", "-----BEGIN CERTIFICATE-----\n{B64}\n{B64}\n",
		"hf_hub_download(repo_id)", "eyJhbGciOiJIUzI1NiJ9.eyJ{A60}.{A43}",
	} {
		text := fill(r, shape)
		for name, encode := range encodings {
			if f := whole(shipped, encode(text)); f.precise() {
				t.Errorf("%q as %s: %v", shape, name, f.list)
			}
		}
	}
}

const envExample = `DATABASE_URL=postgres://user:password@localhost:5432/app
DATABASE_URL=postgresql://postgres:postgres@db:5432/app_development
DATABASE_URL=postgresql://johndoe:randompassword@localhost:5432/mydb?schema=public
DATABASE_URL=postgres://${DB_USER}:${DB_PASSWORD}@${DB_HOST}/app
DATABASE_URL=mysql://root:changeme@127.0.0.1:3306/app
DATABASE_URL=mysql://app:!ChangeMe!@127.0.0.1:3306/app
DATABASE_URL=postgres://app:change_me_please@db/app
DATABASE_URL=postgresql://postgres:[YOUR-PASSWORD]@db.example.supabase.co:5432/postgres
DATABASE_URL=postgres://app:mypass123@localhost/app
MONGO_URI=mongodb+srv://<user>:<password>@cluster0.example.net/app
BROKER_URL=amqp://guest:guest@localhost:5672
REDIS_URL=redis://localhost:6379
ADMIN_EMAIL=admin@example.com
SECRET_KEY=changeme
SECRET_KEY=replace-me-with-a-random-string-of-32-characters
JWT_SECRET=change-this-to-a-long-random-value-min-256-bits
JWT_SECRET=super-secret-jwt-token-with-at-least-32-characters-long
SESSION_SECRET=
NEXT_PUBLIC_S3_UPLOAD_BUCKET_V2_REGION=us-east-1
OPENAI_API_KEY=sk-your-key-here
OPENAI_API_KEY=sk-proj-
OPENAI_ORGANIZATION_ID_FOR_THE_BILLING_ACCOUNT_2=
ANTHROPIC_API_KEY=sk-ant-api03-...
GITHUB_TOKEN=ghp_xxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxx
GITHUB_TOKEN=${GITHUB_TOKEN}
GITLAB_TOKEN=glpat-
GITLAB_PROJECT_NAME2=app
GITLAB_TOKEN=glpat-replace-with-a-token
STRIPE_SECRET_KEY=sk_test_yourstripesecretkeygoeshere
STRIPE_SECRET_KEY=sk_live_ReplaceWithYourStripeSecretKey
STRIPE_WEBHOOK_SECRET=whsec_changemechangemechangemechangeme
SLACK_BOT_TOKEN=xoxb-your-bot-token
HF_TOKEN=hf_...
AWS_ACCESS_KEY_ID=AKIAYOURACCESSKEYID1
AWS_ACCESS_KEY_ID=your-access-key-id
AWS_SECRET_ACCESS_KEY=
PRIVATE_KEY="-----BEGIN PRIVATE {K}-----\nYOUR_KEY_HERE\n-----END PRIVATE {K}-----\n"
`

func TestExampleSettingsAreNoFindings(t *testing.T) {
	file := fill(seeded(9), envExample)
	for _, text := range append(strings.Split(file, "\n"), file, inJSON(file), prints["viewer"](file)) {
		if f := whole(shipped, text); len(f.list) > 0 {
			t.Errorf("%.100q: %v", text, f.list)
		}
	}
}

func TestDisguisesThatDoNotWork(t *testing.T) {
	r := seeded(4)
	for _, shape := range []string{
		"sk_live_{A24}PLACEHOLDER", "aaaaaaaaaaaaAKIA{T16}aaaaaaaaaaaa", "\x14AKIA{T16}2", `AKIA{T8}\u0041{T7}`, "%41KIA{T16}",
		"%AKIA{T16}", `\AKIA{T16}`, `word\nAKIA{T16}\nword`, "word%20AKIA{T16}%20word", `word\u0020AKIA{T16}`,
		strings.Repeat("sk-ant-", 3000) + " AKIA{T16}", strings.Repeat("SK{H32} ", 100) + "AKIA{T16}",
	} {
		if text := fill(r, shape); !whole(shipped, text).precise() {
			t.Errorf("not found in %.80q", text)
		}
	}
}

func TestNearMissesRunOutOfEffort(t *testing.T) {
	if !whole(shipped, strings.Repeat("eyJ", 100_000)).unscannable() {
		t.Error("a text that is slow to verify was not reported")
	}
}

func TestHead(t *testing.T) {
	secret := fill(seeded(5), samples["github-token"])
	for where, r := range map[string]*request.Request{
		"path":                 {Path: "/a/" + secret},
		"query":                {Query: "q=" + each("%%%02x", secret)},
		"header Authorization": {Header: header("Authorization: Basic " + b64("git:"+secret))},
		"header":               {Header: http.Header{secret: {"1"}}},
	} {
		f := &findings{stop: true}
		if err := shipped.Head(r, f.watch()); err != errStop || f.list[0].Where != where || f.list[0].Fingerprint != fingerprint([]byte(secret)) {
			t.Errorf("%s: %v, %v", where, err, f.list)
		}
		w := f.watch()
		w.Ignore = func(match []byte) bool { return string(match) == secret }
		if err := shipped.Head(r, w); err != nil {
			t.Errorf("%s: an ignored match stopped the request", where)
		}
	}
}

func TestMask(t *testing.T) {
	secret := fill(seeded(6), samples["github-token"])
	s := Builtin().Scanner([]Held{{"db", []byte("correct horse")}})
	for text, want := range map[string]string{
		"/a/b":                             "/a/b",
		"/a." + secret + ".b/" + secret:    "/a.[github-token].b/[github-token]",
		"x=" + b64(secret+"  ") + "&y":     "x=[github-token]&y",
		"/login.correct%20horse.again":     "/login.[held:db].again",
		"/" + each("%%%02x", secret) + "/": "[github-token]",
	} {
		if got := s.Mask(text); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestName(t *testing.T) {
	r := seeded(7)
	key, held := fill(r, "AKIA7{T15}"), fill(r, "{A10}_{A14}")
	s := Builtin().Scanner([]Held{{"api", []byte(held)}})
	for name, want := range map[string]bool{
		strings.ToLower(key): true, strings.ToLower(key[:9] + "." + key[9:]): true, strings.ToLower(held): true,
		wrapped(each("%02x", held), 10, "."): true, toBase32(held): true, wrapped(toBase32(key), 12, "."): true,
		"asiatelecommunicatio": false, "asia.southeast2.regional7.storage": false, fill(r, "{L40}"): false,
	} {
		f := new(findings)
		if _ = s.Name(name+".example.com", f.watch()); f.precise() != want {
			t.Errorf("%s: %v", name, f.list)
		}
	}
}

func decodeOne(body string) (*Detector, error) {
	var source hclfile.Source
	file := source.Parse("x.hcl", []byte("detector \"own\" {\n"+body+"\n}\n"))
	if file == nil {
		return nil, source.Err()
	}
	r := file.Blocks("detector", "name")[0]
	d := Decode("own", r)
	file.Close()
	return d, source.Err()
}

func TestOwnDetector(t *testing.T) {
	d, err := decodeOne(`pattern = "(?i)corp-[0-9]{4}-([a-z]{8})"` + "\n" + `except = "^testtest$"`)
	if err != nil {
		t.Fatal(err)
	}
	ds, _ := Builtin().With(d, nil)
	if _, err := ds.With(d); err == nil {
		t.Error("a name was taken twice")
	}
	s := ds.Scanner(nil)
	if !whole(s, b64("a CoRp-2041-qwertzui")).has("own") || whole(s, "corp-2041-testtest").has("own") || whole(shipped, "corp-2041-qwertzui").has("own") {
		t.Error("the detector does not do as it says")
	}
	for body, want := range map[string]string{
		``: "pattern", `pattern = "[a-z]{32}"`: "fixed text", `pattern = "abc"`: "fixed text", `pattern = "("`: "missing closing",
		`pattern = "\\bcorp"`: "alone", `pattern = "cörp1"`: "ASCII", "pattern = \"corp\"\nentropy = \"high\"": "bits per character",
	} {
		if d, err := decodeOne(body); d != nil || err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v", body, err)
		}
	}
}

func toBase32(s string) string {
	return strings.ToLower(base32.StdEncoding.WithPadding(base32.NoPadding).EncodeToString([]byte(s)))
}

func TestOneFingerprintInEveryEncoding(t *testing.T) {
	secret := fill(seeded(8), "fm2_{A9}/{A99}+{A9}/{A9}")
	for name, encode := range encodings {
		if !slices.ContainsFunc(whole(shipped, encode(secret+" ")).list, func(f Finding) bool { return f.Fingerprint == fingerprint([]byte(secret)) }) {
			t.Errorf("%s has another fingerprint", name)
		}
	}
}
