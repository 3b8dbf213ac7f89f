# github-read, and push, pull requests, issues and GraphQL, in any repository.
ruleset "github-write" {
  use = ["github-read"]

  allow "github-push" {
    hosts = ["github.com"]
    ports = [443]
    paths = ["/*/*/info/refs", "/*/*/git-receive-pack"] # LFS is in github-lfs
    when  = git.operation == "push"
  }
  allow "github-api-write" {
    hosts   = ["api.github.com"]
    ports   = [443]
    methods = ["POST", "PUT", "PATCH", "DELETE"]
    paths = [
      "/repos/*/*/issues/**",
      "/repos/*/*/pulls/**",
      "/repos/*/*/git/**",
      "/repos/*/*/contents/**",
      "/repos/*/*/labels/**",
      "/repos/*/*/statuses/*",
    ]
  }
  # gh needs this. It can do whatever the token can, so keep the token narrow.
  allow "github-graphql" {
    hosts   = ["api.github.com"]
    ports   = [443]
    methods = ["POST"]
    paths   = ["/graphql"]
  }
}

test "pushing" {
  ruleset = "github-write"
  request = "https://github.com/acme/app.git"
  push    = ["refs/heads/topic"]
  expect  = "allow"
}

test "a pull request" {
  ruleset = "github-write"
  request = "POST https://api.github.com/repos/acme/app/pulls"
  expect  = "allow"
}

test "reading" {
  ruleset = "github-write"
  request = "GET https://api.github.com/user"
  expect  = "allow"
}

test "deleting a repository" {
  ruleset = "github-write"
  request = "DELETE https://api.github.com/repos/acme/app"
  expect  = "deny"
}

test "adding a deploy key" {
  ruleset = "github-write"
  request = "POST https://api.github.com/repos/acme/app/keys"
  expect  = "deny"
}

test "adding a webhook" {
  ruleset = "github-write"
  request = "POST https://api.github.com/repos/acme/app/hooks"
  expect  = "deny"
}

test "making a gist" {
  ruleset = "github-write"
  request = "POST https://api.github.com/gists"
  expect  = "deny"
}

test "starting a push" {
  ruleset = "github-write"
  request = "GET https://github.com/acme/app.git/info/refs?service=git-receive-pack"
  expect  = "allow"
}

test "an LFS upload" {
  ruleset = "github-write"
  request = "POST https://github.com/acme/app.git/info/lfs/objects/batch"
  body    = jsonencode({ operation = "upload", objects = [] })
  expect  = "deny"
}
