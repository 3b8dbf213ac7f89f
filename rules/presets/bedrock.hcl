# Calling models on Amazon Bedrock. No agents, knowledge bases, jobs, administration, or content by its URL.
ruleset "bedrock" {
  allow "bedrock-inference" {
    # Not bedrock-runtime.*.amazonaws.com, which would also match an S3 bucket of that name.
    hosts   = [for area in ["af", "ap", "ca", "eu", "il", "me", "mx", "sa", "us"] : "bedrock-runtime.${area}-*.amazonaws.com"]
    ports   = [443]
    methods = ["POST"]
    # A model's ARN has a slash.
    paths = [
      "/model/**/converse",
      "/model/**/converse-stream",
      "/model/**/invoke",
      "/model/**/invoke-with-response-stream",
      "/model/**/count-tokens",
    ]
    inspect { secrets = "redact" }
  }
  deny "bedrock-fetches" {
    hosts   = ["bedrock-runtime.*.amazonaws.com"]
    when    = length(llm.fetches) > 0
    message = "The provider would contact another host for you. Send the content itself, and leave out web and MCP tools."
  }
}

test "a conversation" {
  ruleset = "bedrock"
  request = "POST https://bedrock-runtime.eu-west-1.amazonaws.com/model/amazon.nova-pro-v1%3A0/converse"
  body    = jsonencode({ messages = [{ role = "user", content = [{ text = "Hello" }] }] })
  expect  = "allow"
}

test "a model by its ARN" {
  ruleset = "bedrock"
  request = "POST https://bedrock-runtime.eu-west-1.amazonaws.com/model/arn%3Aaws%3Abedrock%3Aeu-west-1%3A111122223333%3Ainference-profile%2Fp/invoke"
  body    = jsonencode({ messages = [] })
  expect  = "allow"
}

test "an image in somebody's bucket" {
  ruleset = "bedrock"
  request = "POST https://bedrock-runtime.eu-west-1.amazonaws.com/model/amazon.nova-pro-v1%3A0/converse"
  body    = jsonencode({ messages = [{ content = [{ image = { source = { s3Location = { uri = "s3://theirs/a.png" } } } }] }] })
  expect  = "deny"
  rule    = "bedrock-fetches"
}

test "a job that writes to a bucket" {
  ruleset = "bedrock"
  request = "POST https://bedrock-runtime.eu-west-1.amazonaws.com/async-invoke"
  expect  = "deny"
}

test "a bucket with the service's name" {
  ruleset = "bedrock"
  request = "POST https://bedrock-runtime.s3.amazonaws.com/model/m/invoke"
  body    = jsonencode({ messages = [] })
  expect  = "deny"
}
