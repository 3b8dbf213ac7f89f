# Claude Code with an API key: starting, and calling the model. No telemetry, updates, plugins, uploads or web search.
ruleset "claude-code" {
  allow "claude-code-messages" {
    hosts   = ["api.anthropic.com"]
    ports   = [443]
    methods = ["POST"]
    paths   = ["/v1/messages", "/v1/messages/count_tokens"]
    inspect { secrets = "redact" }
  }
  # A first run ends unless both hosts answer.
  allow "claude-code-hello" {
    hosts   = ["api.anthropic.com", "platform.claude.com"]
    ports   = [443]
    methods = ["GET", "HEAD"]
    paths   = ["/api/hello", "/v1/oauth/hello"]
  }
  # It starts without these, but then without the limits that the key's organization has set.
  allow "claude-code-settings" {
    hosts   = ["api.anthropic.com"]
    ports   = [443]
    methods = ["GET"]
    paths   = ["/api/claude_code/settings", "/api/claude_code/policy_limits"]
  }
  deny "claude-code-fetches" {
    hosts   = ["api.anthropic.com"]
    when    = length(llm.fetches) > 0
    message = "The provider would contact another host for you. Work without WebSearch."
  }
}

test "a message" {
  ruleset = "claude-code"
  request = "POST https://api.anthropic.com/v1/messages?beta=true"
  body    = jsonencode({ tools = [{ name = "WebSearch", input_schema = {} }] })
  expect  = "allow"
}

test "the first run's check" {
  ruleset = "claude-code"
  request = "GET https://platform.claude.com/v1/oauth/hello"
  expect  = "allow"
}

test "the organization's settings" {
  ruleset = "claude-code"
  request = "GET https://api.anthropic.com/api/claude_code/settings"
  expect  = "allow"
}

test "a search by the provider" {
  ruleset = "claude-code"
  request = "POST https://api.anthropic.com/v1/messages?beta=true"
  body    = jsonencode({ tools = [{ name = "web_search", type = "web_search_20250305" }] })
  expect  = "deny"
  rule    = "claude-code-fetches"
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
