# Claude Code as a coding agent. It talks to its model, installs packages, clones
# one repository, pushes branches under agent/ and opens pull requests. A merge
# waits for a person.
#
# gh can read all that the token can, so give it a token for this repository alone.

locals {
  repo = "acme/app"
  # gh names a repository by an id. While this is empty, only the token limits where
  # it opens pull requests. To find it: gh repo view acme/app --json id
  repo_id = ""
  merges  = ["mergePullRequest", "enablePullRequestAutoMerge", "enqueuePullRequest"]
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
  use         = ["claude-code", "npm", "pypi", "gh-read"]
  credentials = ["anthropic", "github"]

  allow "fetch" {
    hosts = ["github.com"]
    when  = git.repo == local.repo && git.operation == "fetch"
  }
  allow "lfs-downloads" {
    hosts   = ["github-cloud.githubusercontent.com"]
    methods = ["GET"]
  }
  allow "push-own-branches" {
    hosts = ["github.com"]
    when = (
      git.repo == local.repo && git.operation == "push"
      && alltrue([for ref in git.refs : startswith(ref, "refs/heads/agent/")])
    )
    # To let a push carry a test fixture's key, give the fingerprint from its refusal:
    # inspect { except = ["9f2c4e1a7b3d5c60"] }
  }

  allow "propose" {
    hosts   = ["api.github.com"]
    methods = ["POST"]
    paths   = formatlist("/repos/${local.repo}/%s", ["pulls", "pulls/*/comments/**", "issues/*/comments"])
  }
  allow "propose-with-gh" {
    hosts = ["api.github.com"]
    paths = ["/graphql"]
    when = (
      graphql.fields == ["createPullRequest"]
      && (local.repo_id == "" || graphql.variables.input.repositoryId == local.repo_id)
    )
  }

  # These are the only ways to merge that are allowed at all, and each is held.
  allow "request-merge" {
    hosts   = ["api.github.com"]
    methods = ["PUT"]
    paths   = ["/repos/${local.repo}/pulls/*/merge*"]
  }
  allow "request-merge-with-gh" {
    hosts = ["api.github.com"]
    paths = ["/graphql"]
    when  = length(graphql.fields) == 1 && contains(local.merges, graphql.fields[0])
  }
  ask "merge" {
    hosts   = ["api.github.com"]
    when    = request.method == "PUT" || length(setintersection(graphql.fields, local.merges)) > 0
    timeout = "15m"
  }

  budget "tokens" {
    meter = "tokens"
    limit = 50000000
    per   = "24h"
  }

  # A secret counts once however often it is sent, and not at all if it was redacted.
  react "leak" {
    reasons = ["secret", "credential_scope"]
    count   = 10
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

test "it reads the second page of a listing" {
  policy  = "coding"
  request = "GET https://api.github.com/repositories/1/issues?page=2"
  expect  = "allow"
}

test "gh opens a pull request" {
  policy  = "coding"
  request = "POST https://api.github.com/graphql"
  body = jsonencode({
    query     = "mutation ($input: CreatePullRequestInput!) { createPullRequest(input: $input) { clientMutationId } }"
    variables = { input = { repositoryId = local.repo_id } }
  })
  expect = "allow"
}

test "a merge waits for a person" {
  policy  = "coding"
  request = "PUT https://api.github.com/repos/acme/app/pulls/7/merge-async"
  expect  = "ask"
}

test "so does a merge under another name" {
  policy  = "coding"
  request = "POST https://api.github.com/graphql"
  body    = jsonencode({ query = "mutation { createPullRequest: mergePullRequest(input: {}) { clientMutationId } }" })
  expect  = "ask"
}

test "it cannot move main" {
  policy  = "coding"
  request = "PATCH https://api.github.com/repos/acme/app/git/refs/heads/main"
  expect  = "deny"
}

test "it cannot publish a package" {
  policy  = "coding"
  request = "PUT https://registry.npmjs.org/app"
  expect  = "deny"
}

test "it cannot merge a branch" {
  policy  = "coding"
  request = "POST https://api.github.com/repos/acme/app/merges"
  expect  = "deny"
}
