# github-lfs-read, and uploads and locks, in any repository. The push itself needs a rule of its own.
ruleset "github-lfs" {
  use = ["github-lfs-read"]

  allow "github-lfs-push" {
    hosts   = ["github.com"]
    ports   = [443]
    methods = ["POST"]
    paths   = ["/*/*/info/lfs/objects/batch", "/*/*/info/lfs/locks", "/*/*/info/lfs/locks/verify", "/*/*/info/lfs/locks/*/unlock"]
    when    = git.operation == "push"
  }
  # This takes any upload that GitHub has signed, also one for a stranger's repository.
  allow "github-lfs-upload" {
    hosts   = ["github-cloud.s3.amazonaws.com"]
    ports   = [443]
    methods = ["PUT"]
    paths   = ["/alambic/media/**"]
  }
  allow "github-lfs-verify" {
    hosts   = ["lfs.github.com"]
    ports   = [443]
    methods = ["POST"]
    paths   = ["/*/*/objects/*/verify"]
  }
}

test "asking for uploads" {
  ruleset = "github-lfs"
  request = "POST https://github.com/acme/app.git/info/lfs/objects/batch"
  body    = jsonencode({ operation = "upload", objects = [] })
  expect  = "allow"
}

test "an upload" {
  ruleset = "github-lfs"
  request = "PUT https://github-cloud.s3.amazonaws.com/alambic/media/1/ab/cd/abcd"
  expect  = "allow"
}

test "another bucket" {
  ruleset = "github-lfs"
  request = "PUT https://other.s3.amazonaws.com/alambic/media/1/ab/cd/abcd"
  expect  = "deny"
}

test "a push" {
  ruleset = "github-lfs"
  request = "https://github.com/acme/app.git"
  push    = ["refs/heads/main"]
  expect  = "deny"
}
