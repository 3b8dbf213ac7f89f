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
      "/upload/gmail/v1/users/*/drafts/**",
      "/upload/gmail/v1/users/*/messages/send",
    ]
  }
  # Mail with either label is deleted after 30 days.
  allow "gmail-label" {
    hosts   = ["gmail.googleapis.com", "www.googleapis.com"]
    ports   = [443]
    methods = ["POST"]
    paths   = ["/gmail/v1/users/*/messages/*/modify", "/gmail/v1/users/*/threads/*/modify"]
    when = !anytrue(concat(
      [for label in flatten([try(request.json.addLabelIds, []), try(request.json.add_label_ids, [])]) : contains(["TRASH", "SPAM"], upper(label))],
      [for name in keys(request.query) : startswith(lower(name), "add")],
    ))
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

test "labelling" {
  ruleset = "gmail"
  request = "POST https://gmail.googleapis.com/gmail/v1/users/me/messages/1/modify"
  body    = "{\"addLabelIds\": [\"STARRED\"]}"
  expect  = "allow"
}

test "deleting by a label" {
  ruleset = "gmail"
  request = "POST https://gmail.googleapis.com/gmail/v1/users/me/messages/1/modify"
  body    = "{\"addLabelIds\": [\"TRASH\"]}"
  expect  = "deny"
}
