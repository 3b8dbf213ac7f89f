# Reading with gh: REST reads and GraphQL queries, of all that the token can see. To clone, add github-read.
ruleset "gh-read" {
  allow "gh-rest-read" {
    hosts   = ["api.github.com"]
    ports   = [443]
    methods = ["GET", "HEAD"]
    when    = graphql.operation == null || graphql.operation == "query"
  }
  allow "gh-query" {
    hosts   = ["api.github.com"]
    ports   = [443]
    methods = ["POST"]
    paths   = ["/graphql"]
    when    = graphql.operation == "query"
  }
}

test "a query" {
  ruleset = "gh-read"
  request = "POST https://api.github.com/graphql"
  body    = jsonencode({ query = "{ viewer { login } }" })
  expect  = "allow"
}

test "the second page of a listing" {
  ruleset = "gh-read"
  request = "GET https://api.github.com/repositories/1/issues?page=2"
  expect  = "allow"
}

test "a mutation" {
  ruleset = "gh-read"
  request = "POST https://api.github.com/graphql"
  body    = jsonencode({ query = "mutation { addStar(input: {}) { clientMutationId } }" })
  expect  = "deny"
}

test "a stored query" {
  ruleset = "gh-read"
  request = "POST https://api.github.com/graphql"
  body    = jsonencode({ id = "1" })
  expect  = "deny"
}

test "opening an issue" {
  ruleset = "gh-read"
  request = "POST https://api.github.com/repos/acme/app/issues"
  expect  = "deny"
}
