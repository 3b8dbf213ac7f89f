# Listing and downloading from any S3 bucket. No uploads.
ruleset "s3-read" {
  # Anyone can make a bucket and read its access log. Name your own with
  #   deny "other-buckets" { when = aws.bucket != "mine" }
  allow "s3-read" {
    hosts = [
      "s3.amazonaws.com", "*.s3.amazonaws.com", "s3.*.amazonaws.com", "*.s3.*.amazonaws.com",
      "s3.dualstack.*.amazonaws.com", "*.s3.dualstack.*.amazonaws.com",
    ]
    ports   = [443]
    methods = ["GET", "HEAD"]
  }
}

test "a download" {
  ruleset = "s3-read"
  request = "GET https://reports.s3.eu-west-1.amazonaws.com/2025/q1.csv"
  expect  = "allow"
}

test "a listing" {
  ruleset = "s3-read"
  request = "GET https://s3.amazonaws.com/reports?list-type=2"
  expect  = "allow"
}

test "an upload" {
  ruleset = "s3-read"
  request = "PUT https://reports.s3.amazonaws.com/x"
  expect  = "deny"
}

test "a form upload" {
  ruleset = "s3-read"
  request = "POST https://reports.s3.amazonaws.com/"
  expect  = "deny"
}

test "another service" {
  ruleset = "s3-read"
  request = "GET https://sts.amazonaws.com/"
  expect  = "deny"
}

test "a dual-stack host" {
  ruleset = "s3-read"
  request = "GET https://reports.s3.dualstack.eu-west-1.amazonaws.com/q1.csv"
  expect  = "allow"
}
