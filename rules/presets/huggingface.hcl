# Downloading models and data sets from the Hugging Face Hub. No uploads, inference or Spaces.
ruleset "huggingface" {
  allow "huggingface-hub" {
    hosts   = ["huggingface.co"]
    ports   = [443]
    methods = ["GET", "HEAD"]
    paths = [
      "/*/resolve/**", "/*/*/resolve/**", "/datasets/*/*/resolve/**",
      "/api/models/**", "/api/datasets/**", "/api/resolve-cache/**", "/api/whoami-v2", "/api/agent-harnesses",
    ]
    when = !strcontains(lower(request.path), "/xet-write-token")
  }
  allow "huggingface-paths" {
    hosts   = ["huggingface.co"]
    ports   = [443]
    methods = ["POST"]
    paths   = ["/api/models/*/*/paths-info/**", "/api/datasets/*/*/paths-info/**"]
  }
  # Large files are in Xet storage, which says here where their pieces are.
  allow "huggingface-xet" {
    hosts   = ["cas-server.xethub.hf.co"]
    ports   = [443]
    methods = ["GET"]
    paths   = ["/v*/reconstructions/**"]
  }
  allow "huggingface-files" {
    hosts = [
      "cdn-lfs.hf.co", "cdn-lfs-us-1.hf.co", "cdn-lfs-eu-1.hf.co", "**.cdn.hf.co",
      "cas-bridge.xethub.hf.co", "transfer.xethub.hf.co", "transfer.xethub-eu.hf.co",
    ]
    ports   = [443]
    methods = ["GET", "HEAD"]
  }
}

test "a file" {
  ruleset = "huggingface"
  request = "GET https://huggingface.co/acme/model/resolve/main/config.json"
  expect  = "allow"
}

test "a token to read with" {
  ruleset = "huggingface"
  request = "GET https://huggingface.co/api/models/acme/model/xet-read-token/main"
  expect  = "allow"
}

test "a token to write with" {
  ruleset = "huggingface"
  request = "GET https://huggingface.co/api/models/acme/model/xet-write-token/main"
  expect  = "deny"
}

test "a commit" {
  ruleset = "huggingface"
  request = "POST https://huggingface.co/api/models/acme/model/commit/main"
  expect  = "deny"
}

test "an upload" {
  ruleset = "huggingface"
  request = "POST https://cas-server.xethub.hf.co/v1/xorbs/default/ab"
  expect  = "deny"
}

test "a Space" {
  ruleset = "huggingface"
  request = "GET https://acme-demo.hf.space/"
  expect  = "deny"
}
