# Downloading Git LFS objects from GitHub. To clone, add github-read.
ruleset "github-lfs-read" {
  allow "github-lfs-fetch" {
    hosts = ["github.com"]
    ports = [443]
    paths = ["/*/*/info/lfs/**"]
    when  = git.operation == "fetch"
  }
  allow "github-lfs-objects" {
    hosts   = ["github-cloud.githubusercontent.com", "media.githubusercontent.com"]
    ports   = [443]
    methods = ["GET", "HEAD"]
  }
}

test "asking for downloads" {
  ruleset = "github-lfs-read"
  request = "POST https://github.com/acme/app.git/info/lfs/objects/batch"
  body    = jsonencode({ operation = "download", objects = [] })
  expect  = "allow"
}

test "a download" {
  ruleset = "github-lfs-read"
  request = "GET https://github-cloud.githubusercontent.com/alambic/media/1/ab/cd/abcd"
  expect  = "allow"
}

test "asking for uploads" {
  ruleset = "github-lfs-read"
  request = "POST https://github.com/acme/app.git/info/lfs/objects/batch"
  body    = jsonencode({ operation = "upload", objects = [] })
  expect  = "deny"
}

test "an upload" {
  ruleset = "github-lfs-read"
  request = "PUT https://github-cloud.s3.amazonaws.com/alambic/media/1/ab/cd/abcd"
  expect  = "deny"
}

test "taking a lock" {
  ruleset = "github-lfs-read"
  request = "POST https://github.com/acme/app.git/info/lfs/locks"
  expect  = "deny"
}
