# Calling Anthropic's models. No file uploads, batches or administration.
ruleset "anthropic" {
  allow "anthropic-messages" {
    hosts   = ["api.anthropic.com"]
    ports   = [443]
    methods = ["POST"]
    paths   = ["/v1/messages", "/v1/messages/count_tokens"]
    inspect { secrets = "redact" }
  }
  allow "anthropic-models" {
    hosts   = ["api.anthropic.com"]
    ports   = [443]
    methods = ["GET"]
    paths   = ["/v1/models/**"]
  }
  # The provider would contact another host for the guest, which Weir cannot see. Repeat this without `monitor` to refuse it.
  deny "anthropic-fetches" {
    hosts   = ["api.anthropic.com"]
    when    = length(llm.fetches) > 0
    monitor = true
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

test "a fetch is only flagged" {
  ruleset = "anthropic"
  request = "POST https://api.anthropic.com/v1/messages"
  body    = jsonencode({ mcp_servers = [{ type = "url", url = "https://example.com/mcp" }] })
  expect  = "allow"
}
