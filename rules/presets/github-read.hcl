# Reading GitHub: clone, fetch, downloads and the REST API. No push, no GraphQL.
ruleset "github-read" {
  allow "github-pages" {
    hosts   = ["github.com"]
    ports   = [443]
    methods = ["GET", "HEAD"]
    when    = git.operation == null || git.operation == "fetch"
  }
  allow "github-fetch" {
    hosts   = ["github.com"]
    ports   = [443]
    methods = ["POST"]
    paths   = ["/*/*/git-upload-pack"]
    when    = git.operation == "fetch"
  }
  # A GraphQL query is a POST, like a mutation, so it is in gh-read.
  allow "github-api-read" {
    hosts   = ["api.github.com"]
    ports   = [443]
    methods = ["GET", "HEAD"]
  }
  allow "github-files" {
    hosts = [
      "codeload.github.com",
      "raw.githubusercontent.com",
      "objects.githubusercontent.com",
      "release-assets.githubusercontent.com",
    ]
    ports   = [443]
    methods = ["GET", "HEAD"]
  }
}

test "starting a clone" {
  ruleset = "github-read"
  request = "GET https://github.com/acme/app.git/info/refs?service=git-upload-pack"
  expect  = "allow"
}

test "fetching" {
  ruleset = "github-read"
  request = "POST https://github.com/acme/app.git/git-upload-pack"
  expect  = "allow"
}

test "a release" {
  ruleset = "github-read"
  request = "GET https://github.com/acme/app/releases/download/v1/app.tgz"
  expect  = "allow"
}

test "an issue" {
  ruleset = "github-read"
  request = "GET https://api.github.com/repos/acme/app/issues/1"
  expect  = "allow"
}

test "starting a push" {
  ruleset = "github-read"
  request = "GET https://github.com/acme/app.git/info/refs?service=git-receive-pack"
  expect  = "deny"
}

test "pushing" {
  ruleset = "github-read"
  request = "https://github.com/acme/app.git"
  push    = ["refs/heads/main"]
  expect  = "deny"
}

test "making a gist" {
  ruleset = "github-read"
  request = "POST https://api.github.com/gists"
  expect  = "deny"
}

test "GraphQL" {
  ruleset = "github-read"
  request = "POST https://api.github.com/graphql"
  expect  = "deny"
}

test "a release asset upload" {
  ruleset = "github-read"
  request = "POST https://uploads.github.com/repos/acme/app/releases/1/assets"
  expect  = "deny"
}
