package scaffold

import (
	"cmp"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/weirproject/weir/pkg/internal/base/hclfile"
	"github.com/weirproject/weir/pkg/internal/host/workspace/checkout"
	"github.com/weirproject/weir/pkg/internal/policy"
)

// Limits on what is read of lock files.
const (
	maxLockFile  = 32 << 20
	maxLockTotal = 256 << 20
	maxSources   = 32
	maxGitDeps   = 64
)

// lockKind is a kind of file that says where packages come from.
type lockKind struct {
	preset string
	// names are patterns for the file's name, with spaces between them.
	names string
	// sources has a group for each URL that is downloaded from, as opposed to a home page. It may be nil.
	sources *regexp.Regexp
}

func urlAfter(lead string) *regexp.Regexp {
	return regexp.MustCompile(`(?m)(?:` + lead + `)((?:\w+\+)?(?:https?|ssh|git)://[^\s"'<>,}]+)`)
}

// lockKinds has lock files before manifests, which stand in where a project has none.
var lockKinds = []lockKind{
	{"npm", "package-lock.json npm-shrinkwrap.json", urlAfter(`"resolved"\s*:\s*"`)},
	{"npm", "yarn.lock", urlAfter(`resolved "?|resolution: "@?[^"@]+@`)},
	{"npm", "pnpm-lock.yaml", urlAfter(`(?:tarball|repo): ['"]?`)},
	{"npm", "bun.lock", urlAfter(`", "|\["@?[^"@]+@`)},
	{"npm", ".npmrc .yarnrc.yml", urlAfter(`^[^#;\n]*(?:registry\s*=|npmRegistryServer:)\s*['"]?`)},
	{"npm", "bun.lockb package.json", nil},
	{"pypi", "uv.lock poetry.lock pdm.lock pylock.toml pylock.*.toml", urlAfter(`\b(?:url|registry|index|git) = ['"]`)},
	{"pypi", "Pipfile.lock", urlAfter(`"(?:url|git|file)"\s*:\s*"`)},
	{"pypi", "requirements*.txt *-requirements.txt", urlAfter(`^[^#\n]*?`)},
	{"pypi", "pyproject.toml Pipfile setup.py", nil},
	{"go", "go.sum go.mod", nil},
	{"crates", "Cargo.lock", urlAfter(`source = "`)},
	{"crates", "Cargo.toml", nil},
	{"maven", "pom.xml", urlAfter(`<(?:repository|pluginRepository)>(?:\s*<(?:id|name|layout)>[^<]*</\w+>)*\s*<url>\s*`)},
	{"maven", "gradle.lockfile", nil},
	{"maven", "build.gradle build.gradle.kts settings.gradle settings.gradle.kts", urlAfter(`\bmaven\s*[({]\s*(?:url\s*=?\s*)?(?:uri\()?['"]`)},
	{"", "Gemfile.lock", urlAfter(`remote: `)},
	{"", "composer.lock packages.lock.json mix.lock pubspec.lock Package.resolved conda-lock.yml pixi.lock deno.lock", nil},
}

// samples has a download and an upload for the tests of each preset.
var samples = map[string][2]string{
	"npm":    {"GET https://registry.npmjs.org/react", "PUT https://registry.npmjs.org/react"},
	"pypi":   {"GET https://pypi.org/simple/requests/", "POST https://upload.pypi.org/legacy/"},
	"go":     {"GET https://proxy.golang.org/golang.org/x/text/@v/list", "PUT https://proxy.golang.org/golang.org/x/text/@v/list"},
	"crates": {"GET https://index.crates.io/se/rd/serde", "PUT https://crates.io/api/v1/crates/new"},
	"maven":  {"GET https://repo.maven.apache.org/maven2/junit/junit/maven-metadata.xml", "PUT https://repo.maven.apache.org/maven2/junit/junit/maven-metadata.xml"},
}

var (
	// notOwn matches the folders whose lock files are other projects', or samples.
	notOwn = regexp.MustCompile(`(?:^|/)(?:node_modules|vendor|testdata|fixtures|__fixtures__)/`)
	// gitURL matches the address of a git dependency, and leaves out its revision.
	gitURL = regexp.MustCompile(`^((?:git\+\w+|ssh|git)://[^/]+/[^@#?]+|[^#?]+\.git)(?:[@#?]|$)`)
)

// cratesIndex is how Cargo.lock names crates.io, which cargo does not reach by that address.
const cratesIndex = "registry+https://github.com/rust-lang/crates.io-index"

// Preset is a ruleset that the policy uses.
type Preset struct {
	// From is the file that called for it.
	Name, From string
	// Install and Publish are requests for its tests, or "".
	Install, Publish string
}

// Source is a server that a lock file names and no preset allows.
type Source struct {
	Server
	From string
	// Repos are the git.repo of its git dependencies. Without any, it serves files.
	Repos []string
	// On says that the user has allowed it.
	On bool
}

func (p *Project) use(preset Preset) {
	if preset.Name != p.Agent.Preset && !slices.ContainsFunc(p.Presets, func(have Preset) bool { return have.Name == preset.Name }) {
		p.Presets = append(p.Presets, preset)
	}
}

func kindOf(name string) int {
	dir, base := path.Split(name)
	if path.Base(dir) == "requirements" {
		base = "requirements-" + base
	}
	return slices.IndexFunc(lockKinds, func(k lockKind) bool {
		for pattern := range strings.FieldsSeq(k.names) {
			if ok, _ := path.Match(pattern, base); ok {
				return true
			}
		}
		return false
	})
}

func (p *Project) readPackages(c *checkout.Checkout, allow []string) error {
	files := make([][]string, len(lockKinds))
	for _, name := range c.Names() {
		if i := kindOf(name); i >= 0 && !notOwn.MatchString(name) {
			files[i] = append(files[i], name)
		}
	}
	p.LFS = strings.Contains(c.Text(".gitattributes", maxLockFile), "filter=lfs")

	budget := int64(maxLockTotal)
	for i, kind := range lockKinds {
		if files[i] == nil {
			continue
		}
		slices.SortStableFunc(files[i], func(a, b string) int { return cmp.Compare(strings.Count(a, "/"), strings.Count(b, "/")) })
		var use []string
		if sample := samples[kind.preset]; kind.preset == "" {
			p.notef("there is no preset for %s: `weir rules learn` proposes rules from a run", p.show(files[i][0]))
		} else {
			use = []string{kind.preset}
			p.use(Preset{kind.preset, p.show(files[i][0]), sample[0], sample[1]})
		}
		if kind.sources == nil {
			continue
		}
		covered, err := coverage(use)
		if err != nil {
			return err
		}
		for _, name := range files[i] {
			if st, _ := c.Lstat(name); st.Size > min(maxLockFile, budget) {
				p.notef("lock files past %d MiB, or %d MiB in all, were not read for their hosts", maxLockFile>>20, maxLockTotal>>20)
			} else {
				budget -= st.Size
				p.readSources(name, hclfile.Clean([]byte(c.Text(name, maxLockFile))), kind.sources, covered)
			}
		}
	}
	return p.switchOn(allow)
}

// coverage returns a function that reports whether these presets allow downloads from a server,
// going by the first path that it is asked about.
func coverage(presets []string) (func(s Server, path string) bool, error) {
	if presets == nil {
		return func(Server, string) bool { return false }, nil
	}
	rules, err := policy.Parse("presets", fmt.Appendf(nil, `policy "p" { use = %s }`, quoteList(presets)))
	if err != nil {
		return nil, err
	}
	all, err := rules.Policy("p")
	known := map[Server]bool{}
	return func(s Server, path string) bool {
		if !known[s] {
			if q, err := (policy.Sample{Request: s.Origin() + path + "/"}).Query(); err == nil && all.Try(&policy.Sandbox{}, q).Refusal == nil {
				known[s] = true
			}
		}
		return known[s]
	}, err
}

func (p *Project) readSources(name string, text []byte, pattern *regexp.Regexp, covered func(Server, string) bool) {
	for at := pattern.FindSubmatchIndex(text); at != nil; at = pattern.FindSubmatchIndex(text) {
		address := string(text[at[2]:at[3]])
		text = text[at[1]:]
		s, path, err := parseURL(address)
		repo := ""
		if m := gitURL.FindStringSubmatch(address); m != nil {
			r, err := p.parseRepo(m[1])
			if err != nil {
				continue
			}
			s, repo = r.Server, r.Name
		} else if err != nil || address == cratesIndex || covered(s, path) {
			continue
		}
		i := slices.IndexFunc(p.Sources, func(have *Source) bool { return have.Server == s && (have.Repos == nil) == (repo == "") })
		switch {
		case i >= 0:
		case len(p.Sources) == maxSources:
			p.notef("the lock files name more than %d other hosts, and the rest are left out", maxSources)
			return
		case p.scanner.Mask(s.Host) != s.Host:
			continue
		default:
			i, p.Sources = len(p.Sources), append(p.Sources, &Source{Server: s, From: p.show(name)})
		}
		if source := p.Sources[i]; repo != "" && !slices.Contains(source.Repos, repo) {
			if len(source.Repos) == maxGitDeps {
				p.notef("git dependencies past %d on one host are left out", maxGitDeps)
			} else {
				source.Repos = append(source.Repos, repo)
			}
		}
	}
}

func (p *Project) switchOn(hosts []string) error {
	for _, host := range hosts {
		found := false
		for _, s := range p.Sources {
			if strings.EqualFold(host, s.Host) || strings.EqualFold(host, s.Address()) {
				s.On, found = true, true
			}
		}
		if !found {
			return fmt.Errorf("--allow %s: no lock file names that host, or a preset has it already", p.show(host))
		}
	}
	return nil
}
