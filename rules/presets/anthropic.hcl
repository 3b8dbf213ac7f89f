# Calling Anthropic's models. No file uploads, batches or administration.
ruleset "anthropic" {
  allow "anthropic-messages" {
    hosts   = ["api.anthropic.com"]
    ports   = [443]
    methods = ["POST"]
    paths   = ["/v1/messages", "/v1/messages/count_tokens"]
  }
  allow "anthropic-models" {
    hosts   = ["api.anthropic.com"]
    ports   = [443]
    methods = ["GET"]
    paths   = ["/v1/models/**"]
  }
}

test "a message" {
  ruleset = "anthropic"
  request = "POST https://api.anthropic.com/v1/messages?beta=true"
  expect  = "allow"
}

test "counting tokens" {
  ruleset = "anthropic"
  request = "POST https://api.anthropic.com/v1/messages/count_tokens"
  expect  = "allow"
}

test "uploading a file" {
  ruleset = "anthropic"
  request = "POST https://api.anthropic.com/v1/files"
  expect  = "deny"
}

test "the keys" {
  ruleset = "anthropic"
  request = "GET https://api.anthropic.com/v1/organizations/api_keys"
  expect  = "deny"
}
