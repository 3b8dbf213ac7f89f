# Calling OpenAI's models. No file uploads, fine-tuning or administration.
ruleset "openai" {
  allow "openai-inference" {
    hosts   = ["api.openai.com"]
    ports   = [443]
    methods = ["POST"]
    paths = [
      "/v1/chat/completions",
      "/v1/completions",
      "/v1/responses/**",
      "/v1/embeddings",
      "/v1/moderations",
      "/v1/images/*",
      "/v1/audio/speech",
      "/v1/audio/transcriptions",
      "/v1/audio/translations",
    ]
    inspect { secrets = "redact" }
  }
  allow "openai-read" {
    hosts   = ["api.openai.com"]
    ports   = [443]
    methods = ["GET"]
    paths   = ["/v1/models/**", "/v1/responses/**", "/v1/realtime"]
    inspect { secrets = "redact" }
  }
  # The provider would contact another host for the guest, which Weir cannot see. Repeat this without `monitor` to refuse it.
  deny "openai-fetches" {
    hosts   = ["api.openai.com"]
    when    = length(llm.fetches) > 0
    monitor = true
  }
}

test "a chat" {
  ruleset = "openai"
  request = "POST https://api.openai.com/v1/chat/completions"
  expect  = "allow"
}

test "a response" {
  ruleset = "openai"
  request = "POST https://api.openai.com/v1/responses"
  expect  = "allow"
}

test "the models" {
  ruleset = "openai"
  request = "GET https://api.openai.com/v1/models"
  expect  = "allow"
}

test "uploading a file" {
  ruleset = "openai"
  request = "POST https://api.openai.com/v1/files"
  expect  = "deny"
}

test "making a key" {
  ruleset = "openai"
  request = "POST https://api.openai.com/v1/organization/admin_api_keys"
  expect  = "deny"
}

test "a fetch is only flagged" {
  ruleset = "openai"
  request = "POST https://api.openai.com/v1/responses"
  body    = jsonencode({ tools = [{ type = "web_search" }] })
  expect  = "allow"
}
