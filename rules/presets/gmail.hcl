# gmail-read, and drafting, sending and labelling. No forwarding, filters or deletion.
ruleset "gmail" {
  use = ["gmail-read"]

  allow "gmail-write" {
    hosts   = ["gmail.googleapis.com", "www.googleapis.com"]
    ports   = [443]
    methods = ["POST", "PUT"]
    paths = [
      "/gmail/v1/users/*/drafts/**",
      "/gmail/v1/users/*/messages/send",
      "/gmail/v1/users/*/messages/*/modify",
      "/gmail/v1/users/*/threads/*/modify",
      "/upload/gmail/v1/users/*/drafts/**",
      "/upload/gmail/v1/users/*/messages/send",
    ]
  }
}

test "sending" {
  ruleset = "gmail"
  request = "POST https://gmail.googleapis.com/gmail/v1/users/me/messages/send"
  expect  = "allow"
}

test "a draft for an escaped address" {
  ruleset = "gmail"
  request = "POST https://gmail.googleapis.com/gmail/v1/users/a%40example.com/drafts"
  expect  = "allow"
}

test "forwarding" {
  ruleset = "gmail"
  request = "PUT https://gmail.googleapis.com/gmail/v1/users/me/settings/autoForwarding"
  expect  = "deny"
}

test "deleting" {
  ruleset = "gmail"
  request = "POST https://gmail.googleapis.com/gmail/v1/users/me/messages/batchDelete"
  expect  = "deny"
}
