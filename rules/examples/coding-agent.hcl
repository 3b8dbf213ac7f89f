# A coding agent. It talks to its model, installs packages, reads one
# repository, pushes branches under agent/ and opens pull requests.

locals {
  repo = "acme/app"
}

credential "token" "anthropic" {
  env    = "ANTHROPIC_API_KEY"
  hosts  = ["api.anthropic.com"]
  secret = env("ANTHROPIC_API_KEY")
}

credential "token" "github" {
  env    = "GITHUB_TOKEN"
  hosts  = ["github.com", "api.github.com"]
  secret = env("GITHUB_TOKEN")
}

policy "coding" {
  use         = ["anthropic", "npm", "pypi"]
  credentials = ["anthropic", "github"]

  allow "fetch" {
    hosts = ["github.com"]
    when  = git.repo == local.repo && git.operation == "fetch"
  }
  allow "push-own-branches" {
    hosts = ["github.com"]
    when = (
      git.repo == local.repo && git.operation == "push"
      && alltrue([for ref in git.refs : startswith(ref, "refs/heads/agent/")])
    )
  }
  allow "read-api" {
    hosts   = ["api.github.com"]
    methods = ["GET"]
    paths   = ["/repos/${local.repo}/**"]
  }
  allow "propose" {
    hosts   = ["api.github.com"]
    methods = ["POST", "PUT"]
    paths   = ["/repos/${local.repo}/pulls/**", "/repos/${local.repo}/issues/*/comments"]
  }
  ask "merge" {
    hosts   = ["api.github.com"]
    methods = ["PUT"]
    paths   = ["/repos/*/*/pulls/*/merge"]
    timeout = "15m"
  }

  budget "output-tokens" {
    hosts  = ["api.anthropic.com"]
    paths  = ["/v1/messages"]
    amount = reply.json.usage.output_tokens
    limit  = 2000000
    per    = "24h"
  }

  react "leak" {
    reasons = ["secret", "credential_scope"]
    count   = 3
    within  = "10m"
    revoke  = ["github"]
  }
}

test "it pushes its own branch" {
  policy  = "coding"
  request = "https://github.com/acme/app.git"
  push    = ["refs/heads/agent/fix-login"]
  expect  = "allow"
}

test "it cannot slip main into the same push" {
  policy  = "coding"
  request = "https://github.com/acme/app.git"
  push    = ["refs/heads/agent/fix-login", "refs/heads/main"]
  expect  = "deny"
}

test "it cannot push elsewhere" {
  policy  = "coding"
  request = "https://github.com/stranger/app.git"
  push    = ["refs/heads/agent/fix-login"]
  expect  = "deny"
}

test "a merge waits for a person" {
  policy  = "coding"
  request = "PUT https://api.github.com/repos/acme/app/pulls/7/merge"
  expect  = "ask"
  rule    = "merge"
}

test "it cannot publish a package" {
  policy  = "coding"
  request = "PUT https://registry.npmjs.org/app"
  expect  = "deny"
}
