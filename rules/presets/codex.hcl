# Codex with an API key: starting, and calling the model. No telemetry, updates, uploads or live web search.
ruleset "codex" {
  allow "codex-responses" {
    hosts   = ["api.openai.com"]
    ports   = [443]
    methods = ["GET", "POST"] # GET opens the WebSocket
    paths   = ["/v1/responses", "/v1/responses/compact"]
  }
}

test "a response" {
  ruleset = "codex"
  request = "POST https://api.openai.com/v1/responses"
  expect  = "allow"
}

test "the WebSocket" {
  ruleset = "codex"
  request = "GET https://api.openai.com/v1/responses"
  expect  = "allow"
}

test "uploading a file" {
  ruleset = "codex"
  request = "POST https://api.openai.com/v1/files"
  expect  = "deny"
}
