# Installing from the npm registry. No publishing.
ruleset "npm" {
  allow "npm-read" {
    hosts   = ["registry.npmjs.org", "registry.yarnpkg.com"]
    ports   = [443]
    methods = ["GET", "HEAD"]
  }
  allow "npm-audit" {
    hosts   = ["registry.npmjs.org", "registry.yarnpkg.com"]
    ports   = [443]
    methods = ["POST"]
    paths = [
      "/-/npm/v1/security/advisories/bulk",
      "/-/npm/v1/security/audits",
      "/-/npm/v1/security/audits/quick",
    ]
  }
}

test "a scoped package's metadata" {
  ruleset = "npm"
  request = "GET https://registry.npmjs.org/@types%2fnode"
  expect  = "allow"
}

test "a tarball" {
  ruleset = "npm"
  request = "GET https://registry.npmjs.org/left-pad/-/left-pad-1.3.0.tgz"
  expect  = "allow"
}

test "the audit after an install" {
  ruleset = "npm"
  request = "POST https://registry.npmjs.org/-/npm/v1/security/advisories/bulk"
  expect  = "allow"
}

test "publishing" {
  ruleset = "npm"
  request = "PUT https://registry.npmjs.org/left-pad"
  expect  = "deny"
}

test "publishing in the guise of a read" {
  ruleset = "npm"
  request = "GET https://registry.npmjs.org/left-pad"
  headers = { X-HTTP-Method-Override = "PUT" }
  expect  = "deny"
}

test "making a token" {
  ruleset = "npm"
  request = "POST https://registry.npmjs.org/-/npm/v1/tokens"
  expect  = "deny"
}
