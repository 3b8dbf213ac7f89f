# Calling Google's models through the Gemini API. No file uploads, caches, batches, tuning, search or URL context.
ruleset "gemini" {
  allow "gemini-inference" {
    hosts   = ["generativelanguage.googleapis.com"]
    ports   = [443]
    methods = ["POST"]
    paths = [
      "/v1*/models/*:generateContent",
      "/v1*/models/*:streamGenerateContent",
      "/v1*/models/*:countTokens",
      "/v1*/models/*:embedContent",
      "/v1*/models/*:batchEmbedContents",
    ]
    inspect { secrets = "redact" }
  }
  allow "gemini-models" {
    hosts   = ["generativelanguage.googleapis.com"]
    ports   = [443]
    methods = ["GET"]
    paths   = ["/v1*/models", "/v1*/models/*"]
  }
  deny "gemini-fetches" {
    hosts   = ["generativelanguage.googleapis.com"]
    when    = length(llm.fetches) > 0
    message = "The provider would contact another host for you. Send the content itself, and leave out web and MCP tools."
  }
}

test "a stream" {
  ruleset = "gemini"
  request = "POST https://generativelanguage.googleapis.com/v1beta/models/gemini-3-flash:streamGenerateContent?alt=sse"
  body    = jsonencode({ contents = [{ parts = [{ text = "Hello" }] }] })
  expect  = "allow"
}

test "an embedding" {
  ruleset = "gemini"
  request = "POST https://generativelanguage.googleapis.com/v1beta/models/gemini-embedding-001:embedContent"
  expect  = "allow"
}

test "the models" {
  ruleset = "gemini"
  request = "GET https://generativelanguage.googleapis.com/v1beta/models"
  expect  = "allow"
}

test "a file by its URL" {
  ruleset = "gemini"
  request = "POST https://generativelanguage.googleapis.com/v1/models/gemini-3-flash:generateContent"
  body    = jsonencode({ contents = [{ parts = [{ fileData = { fileUri = "https://example.com/a.pdf" } }] }] })
  expect  = "deny"
  rule    = "gemini-fetches"
}

test "uploading a file" {
  ruleset = "gemini"
  request = "POST https://generativelanguage.googleapis.com/upload/v1beta/files"
  expect  = "deny"
}

test "a batch" {
  ruleset = "gemini"
  request = "POST https://generativelanguage.googleapis.com/v1beta/models/gemini-3-flash:batchGenerateContent"
  expect  = "deny"
}
