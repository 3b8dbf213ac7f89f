# slack-read, and posting messages. No files, webhooks or administration.
ruleset "slack" {
  use = ["slack-read"]

  allow "slack-post" {
    hosts   = ["slack.com", "www.slack.com"]
    ports   = [443]
    methods = ["POST"]
    paths = [
      "/api/chat.postEphemeral",
      "/api/chat.postMessage",
      "/api/chat.update",
      "/api/conversations.open",
      "/api/reactions.add",
      "/api/reactions.remove",
    ]
  }
}

test "posting" {
  ruleset = "slack"
  request = "POST https://slack.com/api/chat.postMessage"
  expect  = "allow"
}

test "reading" {
  ruleset = "slack"
  request = "GET https://slack.com/api/users.list"
  expect  = "allow"
}

test "a stranger's webhook" {
  ruleset = "slack"
  request = "POST https://hooks.slack.com/services/T0/B0/x"
  expect  = "deny"
}

test "inviting" {
  ruleset = "slack"
  request = "POST https://slack.com/api/admin.users.invite"
  expect  = "deny"
}
