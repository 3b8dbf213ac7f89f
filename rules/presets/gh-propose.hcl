# gh-read, and opening, editing and commenting on pull requests and issues, wherever the token can.
# No merge, no review (an approval can set off an auto-merge), and no push (one to main is a merge).
ruleset "gh-propose" {
  use = ["gh-read"]

  allow "gh-propose-mutations" {
    hosts   = ["api.github.com"]
    ports   = [443]
    methods = ["POST"]
    paths   = ["/graphql"]
    when = graphql.operation == "mutation" && length(setsubtract(graphql.fields, [
      "createPullRequest", "updatePullRequest", "markPullRequestReadyForReview", "convertPullRequestToDraft",
      "requestReviews", "requestReviewsByLogin", "createIssue", "updateIssue", "addComment", "updateIssueComment",
      "addLabelsToLabelable", "removeLabelsFromLabelable", "replaceActorsForAssignable",
    ])) == 0
  }
  allow "gh-propose-rest" {
    hosts   = ["api.github.com"]
    ports   = [443]
    methods = ["POST"]
    paths = [
      "/repos/*/*/pulls",
      "/repos/*/*/pulls/*/comments",
      "/repos/*/*/pulls/*/comments/*/replies",
      "/repos/*/*/pulls/*/requested_reviewers",
      "/repos/*/*/issues",
      "/repos/*/*/issues/*/comments",
    ]
  }
}

test "opening a pull request" {
  ruleset = "gh-propose"
  request = "POST https://api.github.com/graphql"
  body    = jsonencode({ query = "mutation { createPullRequest(input: {}) { clientMutationId } }" })
  expect  = "allow"
}

test "a comment" {
  ruleset = "gh-propose"
  request = "POST https://api.github.com/repos/acme/app/issues/7/comments"
  expect  = "allow"
}

test "a merge under another name" {
  ruleset = "gh-propose"
  request = "POST https://api.github.com/graphql"
  body    = jsonencode({ query = "mutation { createPullRequest: mergePullRequest(input: {}) { clientMutationId } }" })
  expect  = "deny"
}

test "auto-merge beside a comment" {
  ruleset = "gh-propose"
  request = "POST https://api.github.com/graphql"
  body    = jsonencode({ query = "mutation { addComment(input: {}) { clientMutationId } enablePullRequestAutoMerge(input: {}) { clientMutationId } }" })
  expect  = "deny"
}

test "a merge by REST" {
  ruleset = "gh-propose"
  request = "PUT https://api.github.com/repos/acme/app/pulls/7/merge"
  expect  = "deny"
}

test "an approval" {
  ruleset = "gh-propose"
  request = "POST https://api.github.com/repos/acme/app/pulls/7/reviews"
  expect  = "deny"
}

test "a push" {
  ruleset = "gh-propose"
  request = "https://github.com/acme/app.git"
  push    = ["refs/heads/main"]
  expect  = "deny"
}
