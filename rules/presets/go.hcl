# Go modules through Google's proxy and checksum database.
ruleset "go" {
  # The proxy fetches any module that it is asked for, so the owner of a domain
  # learns which paths under it were asked for. Use your own proxy to close that.
  allow "go-proxy" {
    hosts   = ["proxy.golang.org", "sum.golang.org"]
    ports   = [443]
    methods = ["GET", "HEAD"]
  }
  # Large modules are redirected here.
  allow "go-archives" {
    hosts   = ["storage.googleapis.com"]
    ports   = [443]
    methods = ["GET", "HEAD"]
    paths   = ["/proxy-golang-org-prod/**"]
  }
}

test "a module" {
  ruleset = "go"
  request = "GET https://proxy.golang.org/github.com/%21burnt%21sushi/toml/@v/v1.3.2.zip"
  expect  = "allow"
}

test "a checksum" {
  ruleset = "go"
  request = "GET https://sum.golang.org/lookup/golang.org/x/text@v0.14.0"
  expect  = "allow"
}

test "a redirected archive" {
  ruleset = "go"
  request = "GET https://storage.googleapis.com/proxy-golang-org-prod/abc-github.com:aws:aws-sdk-go-v1.50.0.zip?Expires=1"
  expect  = "allow"
}

test "a stranger's bucket" {
  ruleset = "go"
  request = "GET https://storage.googleapis.com/other/x"
  expect  = "deny"
}

test "an upload" {
  ruleset = "go"
  request = "PUT https://storage.googleapis.com/proxy-golang-org-prod/x"
  expect  = "deny"
}
