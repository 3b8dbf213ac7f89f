# The policy of coding-agent.hcl, which explains it, for Codex. The names differ
# so that either file loads alone, and both as a folder.

locals {
  codex_repo    = "acme/app"
  codex_repo_id = "" # until this is set, only the token limits where gh opens pull requests
  codex_merges  = ["mergePullRequest", "enablePullRequestAutoMerge", "enqueuePullRequest"]
}

credential "token" "openai" {
  env    = "CODEX_API_KEY"
  hosts  = ["api.openai.com"]
  secret = env("OPENAI_API_KEY")
}

credential "token" "codex-github" {
  env    = "GITHUB_TOKEN"
  hosts  = ["github.com", "api.github.com"]
  secret = env("GITHUB_TOKEN")
}

policy "codex" {
  use         = ["codex", "npm", "pypi", "gh-read"]
  credentials = ["openai", "codex-github"]

  allow "fetch" {
    hosts = ["github.com"]
    when  = git.repo == local.codex_repo && git.operation == "fetch"
  }
  allow "lfs-downloads" {
    hosts   = ["github-cloud.githubusercontent.com"]
    methods = ["GET"]
  }
  allow "push-own-branches" {
    hosts = ["github.com"]
    when = (
      git.repo == local.codex_repo && git.operation == "push"
      && alltrue([for ref in git.refs : startswith(ref, "refs/heads/agent/")])
    )
    # inspect { except = ["9f2c4e1a7b3d5c60"] }
  }

  allow "propose" {
    hosts   = ["api.github.com"]
    methods = ["POST"]
    paths   = formatlist("/repos/${local.codex_repo}/%s", ["pulls", "pulls/*/comments/**", "issues/*/comments"])
  }
  allow "propose-with-gh" {
    hosts = ["api.github.com"]
    paths = ["/graphql"]
    when = (
      graphql.fields == ["createPullRequest"]
      && (local.codex_repo_id == "" || graphql.variables.input.repositoryId == local.codex_repo_id)
    )
  }

  allow "request-merge" {
    hosts   = ["api.github.com"]
    methods = ["PUT"]
    paths   = ["/repos/${local.codex_repo}/pulls/*/merge*"]
  }
  allow "request-merge-with-gh" {
    hosts = ["api.github.com"]
    paths = ["/graphql"]
    when  = length(graphql.fields) == 1 && contains(local.codex_merges, graphql.fields[0])
  }
  ask "merge" {
    hosts   = ["api.github.com"]
    when    = request.method == "PUT" || length(setintersection(graphql.fields, local.codex_merges)) > 0
    timeout = "15m"
  }

  budget "tokens" {
    meter = "tokens"
    limit = 50000000
    per   = "24h"
  }

  react "leak" {
    reasons = ["secret", "credential_scope"]
    count   = 10
    within  = "10m"
    revoke  = ["codex-github"]
  }
}

test "Codex calls its model" {
  policy  = "codex"
  request = "POST https://api.openai.com/v1/responses"
  body    = jsonencode({ model = "gpt-5", input = "Hello" })
  expect  = "allow"
}

test "Codex's merge waits for a person" {
  policy  = "codex"
  request = "PUT https://api.github.com/repos/acme/app/pulls/7/merge"
  expect  = "ask"
}
