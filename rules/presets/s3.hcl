# s3-read, and writing objects in any bucket. No changes to buckets or to who may read.
ruleset "s3" {
  use = ["s3-read"]

  # Anyone can make a bucket and read its access log. Name your own with
  #   deny "other-buckets" { when = aws.bucket != "mine" }
  allow "s3-write" {
    hosts = [
      "s3.amazonaws.com", "*.s3.amazonaws.com", "s3.*.amazonaws.com", "*.s3.*.amazonaws.com",
      "s3.dualstack.*.amazonaws.com", "*.s3.dualstack.*.amazonaws.com",
    ]
    ports   = [443]
    methods = ["PUT", "POST", "DELETE"]
    when = (
      contains([
        "PutObject", "CopyObject", "DeleteObject", "DeleteObjects", "CreateMultipartUpload",
        "UploadPart", "UploadPartCopy", "CompleteMultipartUpload", "AbortMultipartUpload",
      ], aws.action)
      && contains(["private", "bucket-owner-full-control"], try(request.headers["x-amz-acl"], request.query["x-amz-acl"], "private"))
      && !anytrue([for name in concat(keys(request.headers), keys(request.query)) : startswith(lower(name), "x-amz-grant-")])
    )
  }
}

test "an upload" {
  ruleset = "s3"
  request = "PUT https://reports.s3.amazonaws.com/q1.csv"
  expect  = "allow"
}

test "starting a large upload" {
  ruleset = "s3"
  request = "POST https://reports.s3.amazonaws.com/q1.csv?uploads"
  expect  = "allow"
}

test "a public upload" {
  ruleset = "s3"
  request = "PUT https://reports.s3.amazonaws.com/q1.csv"
  headers = { x-amz-acl = "public-read" }
  expect  = "deny"
}

test "an upload with a grant" {
  ruleset = "s3"
  request = "PUT https://reports.s3.amazonaws.com/q1.csv"
  headers = { x-amz-grant-read = "id=1" }
  expect  = "deny"
}

test "an object's ACL" {
  ruleset = "s3"
  request = "PUT https://reports.s3.amazonaws.com/q1.csv?acl"
  expect  = "deny"
}

test "a bucket's policy" {
  ruleset = "s3"
  request = "PUT https://reports.s3.amazonaws.com/?policy"
  expect  = "deny"
}

test "deleting a bucket" {
  ruleset = "s3"
  request = "DELETE https://reports.s3.amazonaws.com/"
  expect  = "deny"
}

test "a dual-stack host" {
  ruleset = "s3"
  request = "PUT https://reports.s3.dualstack.eu-west-1.amazonaws.com/q1.csv"
  expect  = "allow"
}
