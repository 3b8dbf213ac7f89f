# Claude Code with an API key: starting, and calling the model. No telemetry, updates, uploads or web search.
ruleset "claude-code" {
  allow "claude-code-messages" {
    hosts   = ["api.anthropic.com"]
    ports   = [443]
    methods = ["POST"]
    paths   = ["/v1/messages", "/v1/messages/count_tokens"]
  }
  # A first run ends unless both hosts answer.
  allow "claude-code-hello" {
    hosts   = ["api.anthropic.com", "platform.claude.com"]
    ports   = [443]
    methods = ["GET", "HEAD"]
    paths   = ["/api/hello", "/v1/oauth/hello"]
  }
}

test "a message" {
  ruleset = "claude-code"
  request = "POST https://api.anthropic.com/v1/messages?beta=true"
  expect  = "allow"
}

test "the first run's check" {
  ruleset = "claude-code"
  request = "GET https://platform.claude.com/v1/oauth/hello"
  expect  = "allow"
}

test "telemetry" {
  ruleset = "claude-code"
  request = "POST https://api.anthropic.com/api/event_logging/v2/batch"
  expect  = "deny"
}

test "uploading a file" {
  ruleset = "claude-code"
  request = "POST https://api.anthropic.com/v1/files"
  expect  = "deny"
}
