# Reading mail through Gmail's API, and refreshing its token. No sending.
ruleset "gmail-read" {
  # A batch can hold any call, so /batch is left out.
  allow "gmail-read" {
    hosts   = ["gmail.googleapis.com", "www.googleapis.com"]
    ports   = [443]
    methods = ["GET"]
    paths   = ["/gmail/v1/users/**"]
  }
  allow "gmail-token" {
    hosts   = ["oauth2.googleapis.com"]
    ports   = [443]
    methods = ["POST"]
    paths   = ["/token"]
  }
}

test "listing" {
  ruleset = "gmail-read"
  request = "GET https://gmail.googleapis.com/gmail/v1/users/me/messages?q=is:unread"
  expect  = "allow"
}

test "refreshing" {
  ruleset = "gmail-read"
  request = "POST https://oauth2.googleapis.com/token"
  expect  = "allow"
}

test "sending" {
  ruleset = "gmail-read"
  request = "POST https://gmail.googleapis.com/gmail/v1/users/me/messages/send"
  expect  = "deny"
}

test "a batch" {
  ruleset = "gmail-read"
  request = "POST https://gmail.googleapis.com/batch/gmail/v1"
  expect  = "deny"
}

test "Drive" {
  ruleset = "gmail-read"
  request = "GET https://www.googleapis.com/drive/v3/files"
  expect  = "deny"
}
