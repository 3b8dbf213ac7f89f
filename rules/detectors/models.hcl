# Model providers and their tools.

detector "anthropic-key" {
  description = "an Anthropic key"
  pattern     = "sk-ant-[a-z]{3,5}[0-9]{2}-[A-Za-z0-9_-]{80,}"
  entropy     = 3
}

# Every key has "OpenAI", in base64, in its middle.
detector "openai-key" {
  description = "an OpenAI key"
  pattern     = "sk-(?:[A-Za-z0-9]{20}|(?:proj|svcacct|admin|None)-[A-Za-z0-9_-]{20,90})T3BlbkFJ[A-Za-z0-9_-]{20,}"
  entropy     = 3
}

detector "openai-project-key" {
  description = "an OpenAI project key"
  pattern     = "sk-(?:proj|svcacct|admin)-[A-Za-z0-9_-]{40,}"
  entropy     = 4.5
  except      = "T3BlbkFJ"
}

detector "openai-style-key" {
  description = "an API key"
  pattern     = "sk-[A-Za-z0-9]{32,64}"
  precise     = false
  alone       = true
  entropy     = 3
  except      = "T3BlbkFJ"
}

detector "openrouter-key" {
  description = "an OpenRouter key"
  pattern     = "sk-or-v1-[0-9a-f]{64}"
  entropy     = 3
}

detector "huggingface-token" {
  description = "a Hugging Face token"
  pattern     = "hf_[A-Za-z0-9]{34}"
  alone       = true
  entropy     = 4.2
}

detector "groq-key" {
  description = "a Groq key"
  pattern     = "gsk_[A-Za-z0-9]{52}"
  alone       = true
  entropy     = 3
}

detector "xai-key" {
  description = "an xAI key"
  pattern     = "xai-[A-Za-z0-9]{80}"
  entropy     = 3
}

detector "perplexity-key" {
  description = "a Perplexity key"
  pattern     = "pplx-[A-Za-z0-9]{48}"
  entropy     = 3
}

detector "replicate-token" {
  description = "a Replicate token"
  pattern     = "r8_[A-Za-z0-9]{37}"
  alone       = true
  entropy     = 4.2
}

detector "nvidia-key" {
  description = "an NVIDIA key"
  pattern     = "nvapi-[A-Za-z0-9_-]{64}"
  entropy     = 3
}

detector "pinecone-key" {
  description = "a Pinecone key"
  pattern     = "pcsk_[A-Za-z0-9]{5,6}_[A-Za-z0-9]{63}"
  entropy     = 3
}

detector "langsmith-key" {
  description = "a LangSmith key"
  pattern     = "lsv2_(?:pt|sk)_[0-9a-f]{32}_[0-9a-f]{10}"
  entropy     = 3
}

detector "tavily-key" {
  description = "a Tavily key"
  pattern     = "tvly-(?:dev-|prod-)?[A-Za-z0-9]{32}"
  entropy     = 3
}
