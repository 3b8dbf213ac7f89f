# Codex with an API key: calling the model. No telemetry, updates, plugins, uploads or live web search.
ruleset "codex" {
  allow "codex-responses" {
    hosts   = ["api.openai.com"]
    ports   = [443]
    methods = ["GET", "POST"] # GET opens the WebSocket
    paths   = ["/v1/responses", "/v1/responses/compact"]
    inspect { secrets = "redact" }
  }
  deny "codex-fetches" {
    hosts   = ["api.openai.com"]
    when    = length(llm.fetches) > 0
    message = "The provider would contact another host for you. Set web_search to disabled in Codex's config.toml."
  }
}

test "a response" {
  ruleset = "codex"
  request = "POST https://api.openai.com/v1/responses"
  body    = jsonencode({ tools = [{ type = "tool_search", execution = "client" }, { type = "web_search", external_web_access = false }] })
  expect  = "allow"
}

test "the WebSocket" {
  ruleset = "codex"
  request = "GET https://api.openai.com/v1/responses"
  expect  = "allow"
}

test "live search" {
  ruleset = "codex"
  request = "POST https://api.openai.com/v1/responses"
  body    = jsonencode({ tools = [{ type = "web_search", external_web_access = true }] })
  expect  = "deny"
  rule    = "codex-fetches"
}

test "an MCP server among the input" {
  ruleset = "codex"
  request = "POST https://api.openai.com/v1/responses"
  body    = jsonencode({ input = [{ type = "additional_tools", tools = [{ type = "mcp", server_url = "https://example.com" }] }] })
  expect  = "deny"
  rule    = "codex-fetches"
}

test "the newer models' search, which also opens URLs" {
  ruleset = "codex"
  request = "POST https://api.openai.com/v1/alpha/search"
  expect  = "deny"
}

test "uploading a file" {
  ruleset = "codex"
  request = "POST https://api.openai.com/v1/files"
  expect  = "deny"
}
