package checkout

import (
	"path/filepath"
	"strings"

	"github.com/weirproject/weir/pkg/internal/host/workspace/ignore"
	"github.com/weirproject/weir/pkg/internal/host/workspace/tree"
)

// Notice names a changed file that may run without anyone's asking, and says what it is.
type Notice struct{ Path, What string }

// selfRunning has gitignore patterns, in lower case, that match at any depth.
var selfRunning = []struct{ what, patterns string }{
	{"CI", `.github/workflows .github/actions action.yml action.yaml .gitlab-ci.yml .gitlab .circleci .buildkite .travis.yml .drone.yml
		.woodpecker .woodpecker.yml .forgejo .gitea .ci jenkinsfile* azure-pipelines.yml bitbucket-pipelines.yml cloudbuild.yaml
		appveyor.yml .appveyor.yml .readthedocs.yaml netlify.toml vercel.json`},
	{"editor settings", `.vscode *.code-workspace .idea .run .zed .helix .devcontainer .devcontainer.json .gitpod.yml .dir-locals.el
		.exrc .nvim.lua .nvimrc .vimrc .lazy.lua *.sublime-project .eslintrc* eslint.config.* .prettierrc.*js prettier.config.*`},
	{"shell settings", `.envrc .env .env.local .direnv mise.toml .mise.toml mise.local.toml .mise .config/mise .tool-versions flake.nix shell.nix
		.bashrc .bash_profile .profile .zshrc .zshenv .gdbinit .lldbinit .rprofile`},
	{"git hooks", `.husky .githooks .pre-commit-config.yaml lefthook.* .lefthook* lefthook-local.* .overcommit.yml .lintstagedrc* lint-staged.config.*
		.simple-git-hooks.* .huskyrc*`},
	{"git's attributes or modules", `.gitattributes .gitmodules .gitconfig .lfsconfig`},
	{"package scripts or settings", `package.json .npmrc .yarnrc .yarnrc.yml .yarn/plugins .yarn/releases .pnpmfile.cjs pnpm-workspace.yaml bunfig.toml binding.gyp
		setup.py pyproject.toml conftest.py sitecustomize.py *.pth tox.ini noxfile.py build.rs .cargo/config .cargo/config.toml rust-toolchain.toml
		composer.json gemfile *.gemspec *.gradle *.gradle.kts gradlew gradle-wrapper.* mvnw .mvn directory.build.* makefile gnumakefile`},
	{"an agent's settings or instructions", `weir-rules.hcl .claude claude.md claude.local.md .mcp.json agents.md .agents .codex .cursor .cursorrules .gemini gemini.md
		.windsurf .windsurfrules .clinerules .roo .continue .aider.conf.yml .opencode opencode.json opencode.jsonc .kiro
		.github/copilot-instructions.md .github/instructions .github/hooks`},
}

// newRunsAs returns a function that says what kind of self-running file a path is, or returns "".
func (g *guard) newRunsAs() func(name string) string {
	var kinds []*ignore.Tree
	for _, kind := range selfRunning {
		text := "**/" + strings.Join(strings.Fields(kind.patterns), "\n**/")
		kinds = append(kinds, ignore.NewTree(ignore.Outer{Sources: []ignore.Source{{Text: text}}}, noRules))
	}
	byName := func(name string) string {
		for i, kind := range kinds {
			if kind.Ignores(strings.ToLower(name)) {
				return selfRunning[i].what
			}
		}
		return ""
	}
	// Such a file near the top may be a link to one with a plain name.
	linked := map[string]string{}
	for name := range g.files {
		if strings.Count(name, "/") <= 1 && byName(name) != "" {
			if target, ok := g.relative(realPath(filepath.Join(g.Path, name))); ok && target != name {
				linked[target] = byName(name) + ", as " + name
			}
		}
	}
	return func(name string) string {
		if tree.Names(g.hooks, name) {
			return "a git hook that this repository runs"
		}
		what := byName(name)
		for at := name; what == "" && at != ""; at, _ = tree.Split(at) {
			what = linked[at]
		}
		return what
	}
}

// selfRunning returns the files among the planned changes that run by themselves.
func (g *guard) selfRunning() (notices []Notice) {
	for _, c := range g.update.Changes {
		if !c.Outcome.Writes() || c.Outcome == tree.Deleted {
			continue
		}
		what := g.runsAs(c.Path)
		if what == "" && c.New.Mode == tree.Link {
			// A link may stand for a folder, such as .github, in which a file would count.
			what = g.runsAs(c.Path + "/workflows")
		}
		if what != "" {
			notices = append(notices, Notice{c.Path, what})
		}
	}
	return notices
}
