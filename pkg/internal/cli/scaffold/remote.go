package scaffold

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/weirproject/weir/pkg/internal/base/match"
	"github.com/weirproject/weir/pkg/internal/host/workspace/checkout"
	"github.com/weirproject/weir/pkg/internal/wire/git"
)

const (
	maxRemotes = 16
	maxURL     = 2 << 10
	github     = "github.com"
)

// Server is where an HTTP request goes.
type Server struct {
	Scheme, Host string
	Port         int
}

// Address is the host, with its port if that is not the scheme's.
func (s Server) Address() string {
	if s.Port == defaultPorts[s.Scheme] {
		return s.Host
	}
	return s.Host + ":" + strconv.Itoa(s.Port)
}

// Origin is the start of the server's URLs.
func (s Server) Origin() string { return s.Scheme + "://" + s.Address() }

// Private reports whether the host is an address that needs an upstream block.
func (s Server) Private() bool {
	addr, ok := match.Address(s.Host)
	return ok && addr.IsPrivate()
}

var defaultPorts = map[string]int{"http": 80, "https": 443}

// Repo is a repository as a guest reaches it, which is over HTTP.
type Repo struct {
	Server
	// Name is its git.repo, and Path its URL's.
	Name, Path string
	// Secret is the variable that holds its host's token, and Env the guest's.
	Secret, Env string
}

// URL is the repository's address.
func (r *Repo) URL() string { return r.Origin() + (&url.URL{Path: r.Path}).EscapedPath() }

// forge is what is particular to a host of repositories.
type forge struct{ secret, user string }

var forges = map[string]forge{
	github:          {secret: "GITHUB_TOKEN"},
	"gitlab.com":    {secret: "GITLAB_TOKEN"},
	"bitbucket.org": {secret: "BITBUCKET_TOKEN", user: "x-token-auth@"},
}

// webHosts has the forges that serve SSH under another name.
var webHosts = map[string]string{
	"ssh.github.com": github, "www.github.com": github, "altssh.gitlab.com": "gitlab.com",
	"altssh.bitbucket.org": "bitbucket.org", "ssh.dev.azure.com": "dev.azure.com",
}

var (
	scpForm    = regexp.MustCompile(`^(?:[^/:]*@)?([^/:@]+):(.*)$`)
	azurePath  = regexp.MustCompile(`^/v3/([^/]+/[^/]+)/([^/]+)$`)
	repoPath   = regexp.MustCompile(`^(?:/[\pL\pN_.~+ -]+)+$`)
	githubPath = regexp.MustCompile(`^/[\w.-]+/[\w.-]+$`)
	// strayLogin is the end of a password with a slash in it, which has been read as a path.
	strayLogin = regexp.MustCompile(`[^/]@[^/]+\.[a-zA-Z]+(?::\d+)?(?:/|$)`)
)

// parseURL returns the server and the path of an address in any of git's forms. What is not
// HTTP is taken to be served over HTTPS too. Its errors do not quote the address.
func parseURL(address string) (s Server, path string, err error) {
	if m := scpForm.FindStringSubmatch(address); m != nil && !strings.Contains(address, "://") {
		address = "ssh://" + m[1] + "/" + strings.TrimPrefix(m[2], "/")
	}
	u, err := url.Parse(address)
	if address == "" || len(address) > maxURL || err != nil || strayLogin.MatchString(u.Path) {
		return s, "", errors.New("its address cannot be read with certainty")
	}
	s.Scheme = u.Scheme[strings.LastIndexByte(u.Scheme, '+')+1:]
	port := u.Port()
	switch s.Scheme {
	case "http", "https":
	case "ssh", "git":
		s.Scheme, port = "https", ""
	default:
		return s, "", errors.New("it is not on a server")
	}
	n, err := strconv.ParseUint(cmp.Or(port, strconv.Itoa(defaultPorts[s.Scheme])), 10, 16)
	s.Port = int(n)
	host, hostErr := match.NormalHost(u.Hostname())
	if addr, isAddress := match.Address(host); err != nil || n == 0 || hostErr != nil || isAddress && !addr.IsGlobalUnicast() || strings.Contains(host, ":") {
		return s, "", errors.New("its host is not one that a sandbox can reach")
	}
	if !strings.Contains(host, ".") {
		return s, "", errors.New("its host has no domain, and may be an alias from your SSH settings")
	}
	if path = strings.TrimRight(u.Path, "/"); host == "ssh.dev.azure.com" {
		path = azurePath.ReplaceAllString(path, "/$1/_git/$2")
	}
	if s.Host = cmp.Or(webHosts[host], host); forges[s.Host].secret != "" {
		s.Scheme, s.Port = "https", 443
	}
	return s, path, nil
}

func (p *Project) parseRepo(address string) (*Repo, error) {
	s, path, err := parseURL(address)
	if err != nil {
		return nil, err
	}
	r := &Repo{Server: s, Name: git.RepoName(path), Path: path, Secret: forges[s.Host].secret}
	readings, _ := match.Readings(path)
	if !repoPath.MatchString(path) || len(readings) != 1 || r.Name == "" || s.Host == github && !githubPath.MatchString(path) || p.show(s.Host+path) != s.Host+path {
		return nil, errors.New("its path is not a plain name of a repository")
	}
	// Each host has a variable of its own, so that none is sent another's token.
	r.Env = cmp.Or(r.Secret, "GIT_TOKEN")
	r.Secret = cmp.Or(r.Secret, "GIT_TOKEN_"+strings.ToUpper(notInName.ReplaceAllString(s.Host, "_")))
	return r, nil
}

// Git is what the agent does with the project's remotes.
type Git struct {
	// Push takes the agent's branches, and may be nil. Fetch includes it.
	Push  *Repo
	Fetch []*Repo
	// Proposals are the GitHub repositories that take its pull requests, as the API's paths spell them.
	Proposals []string
	// LFS says that the project has files in Git LFS.
	LFS bool
	// rewrites maps a remote's address in the workspace to the one that the rules allow.
	rewrites [][2]string
}

// HasToken reports whether the rules hold a token for the host that takes pushes.
func (g *Git) HasToken() bool { return g.Push != nil && g.Push.Scheme == "https" }

// GitHub reports whether pushes go to GitHub.
func (g *Git) GitHub() bool { return g.Push != nil && g.Push.Host == github }

// OtherForge reports whether pushes go to a host that may be on a private network.
func (g *Git) OtherForge() bool { return g.Push != nil && forges[g.Push.Host].secret == "" }

// GitSettings returns the variables that have a guest's git use HTTPS for each remote.
func (g *Git) GitSettings() (env []string) {
	for i, r := range g.rewrites {
		env = append(env, fmt.Sprintf("GIT_CONFIG_KEY_%d=url.%s.insteadOf", i, r[1]), fmt.Sprintf("GIT_CONFIG_VALUE_%d=%s", i, r[0]))
	}
	if env == nil {
		return nil
	}
	return append(env, fmt.Sprintf("GIT_CONFIG_COUNT=%d", len(g.rewrites)))
}

// readRemotes lets the agent push to the chosen remote, and fetch them all.
func (p *Project) readRemotes(remotes []checkout.Remote, chosen string) error {
	has := func(name string) bool {
		return slices.ContainsFunc(remotes, func(r checkout.Remote) bool { return r.Name == name })
	}
	own := "origin"
	if len(remotes) > 0 && remotes[0].Name == remotes[len(remotes)-1].Name {
		own = remotes[0].Name
	}
	switch {
	case chosen == "none":
		return nil
	case has(chosen):
		own = chosen
	case strings.Contains(chosen, ":"): // it stands for the remote's own address
		if !has(own) {
			remotes = append(remotes, checkout.Remote{Name: own, Push: true})
		}
		for i := range remotes {
			if remotes[i].Name == own {
				remotes[i].URL = chosen
			}
		}
	case chosen != "":
		return fmt.Errorf("there is no remote %q: give a remote's name, a URL or none", p.show(chosen))
	case len(remotes) > 0 && !has(own):
		p.notef("no remote is named origin, so the agent pushes to none: choose one with --remote")
	}

	var upstream *Repo
	for _, remote := range remotes {
		pushes := remote.Push && remote.Name == own
		if remote.Push && !pushes {
			continue
		}
		if len(p.Fetch) >= maxRemotes && remote.Name != own {
			p.notef("remotes past the first %d are left out", maxRemotes)
			continue
		}
		repo, err := p.parseRepo(remote.URL)
		switch {
		case err != nil && pushes && chosen != "":
			return fmt.Errorf("--remote cannot be used: %w", err)
		case err != nil && remote.Name == own:
			p.notef("the remote %s is left out: %v. Give its HTTPS address with --remote", p.show(remote.Name), err)
			continue
		case err != nil:
			p.notef("the remote %s is left out: %v", p.show(remote.Name), err)
			continue
		case pushes && p.Push == nil:
			p.Push = repo
		case remote.Name == "upstream":
			upstream = repo
		}
		p.addRemote(repo, remote.Configured)
	}
	for _, r := range []*Repo{p.Push, upstream} {
		if p.GitHub() && r != nil && r.Host == github {
			p.Proposals = append(p.Proposals, strings.TrimSuffix(r.Path[1:], ".git"), r.Name)
		}
	}
	slices.Sort(p.Proposals)
	p.Proposals = slices.Compact(p.Proposals)
	return nil
}

func (p *Project) addRemote(repo *Repo, configured string) {
	if !slices.ContainsFunc(p.Fetch, func(r *Repo) bool { return r.Server == repo.Server && r.Name == repo.Name }) {
		p.Fetch = append(p.Fetch, repo)
	}
	allowed := strings.Replace(repo.URL(), "://", "://"+forges[repo.Host].user, 1)
	known := slices.ContainsFunc(p.rewrites, func(r [2]string) bool { return r[0] == configured })
	if configured != "" && strings.TrimRight(configured, "/") != allowed && !known && p.show(configured) == configured {
		p.rewrites = append(p.rewrites, [2]string{configured, allowed})
	}
}

// PrivateHosts returns the allowed addresses that need an upstream block.
func (p *Project) PrivateHosts() (hosts []string) {
	for _, r := range p.Fetch {
		if r.Private() {
			hosts = append(hosts, r.Host)
		}
	}
	for _, s := range p.Sources {
		if s.On && s.Private() {
			hosts = append(hosts, s.Host)
		}
	}
	slices.Sort(hosts)
	return slices.Compact(hosts)
}
