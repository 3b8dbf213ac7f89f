# Reading channels and users through Slack's Web API. No posting.
ruleset "slack-read" {
  # Slack takes every call by GET and by POST, so only its name tells a read.
  allow "slack-read" {
    hosts   = ["slack.com", "www.slack.com"]
    ports   = [443]
    methods = ["GET", "POST"]
    paths = [
      "/api/auth.test",
      "/api/conversations.history",
      "/api/conversations.info",
      "/api/conversations.list",
      "/api/conversations.members",
      "/api/conversations.replies",
      "/api/reactions.get",
      "/api/search.messages",
      "/api/team.info",
      "/api/users.conversations",
      "/api/users.info",
      "/api/users.list",
      "/api/users.lookupByEmail",
    ]
  }
}

test "history" {
  ruleset = "slack-read"
  request = "POST https://slack.com/api/conversations.history"
  expect  = "allow"
}

test "posting" {
  ruleset = "slack-read"
  request = "POST https://slack.com/api/chat.postMessage"
  expect  = "deny"
}

test "posting by GET" {
  ruleset = "slack-read"
  request = "GET https://slack.com/api/chat.postMessage?text=hi"
  expect  = "deny"
}

test "uploading" {
  ruleset = "slack-read"
  request = "POST https://slack.com/api/files.getUploadURLExternal"
  expect  = "deny"
}
