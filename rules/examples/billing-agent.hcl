# A billing agent. It charges customers within a daily limit and files reports,
# but once it has read customer records it can upload nothing.

credential "token" "stripe" {
  env    = "STRIPE_KEY"
  hosts  = ["api.stripe.com"]
  secret = env("STRIPE_KEY")
}

credential "aws" "reports" {
  hosts             = ["reports.s3.amazonaws.com", "reports.s3.*.amazonaws.com"]
  services          = ["s3"]
  access_key_id     = env("AWS_ACCESS_KEY_ID")
  secret_access_key = env("AWS_SECRET_ACCESS_KEY")
}

policy "billing" {
  credentials = ["stripe", "reports"]

  allow "read-charges" {
    hosts   = ["api.stripe.com"]
    methods = ["GET"]
    paths   = ["/v1/charges", "/v1/charges/*"]
  }
  # An amount means nothing without its currency.
  allow "charge" {
    hosts   = ["api.stripe.com"]
    methods = ["POST"]
    paths   = ["/v1/charges"]
    when    = lower(request.form.currency) == "usd"
  }
  ask "large-charge" {
    hosts   = ["api.stripe.com"]
    methods = ["POST"]
    when    = request.form.amount > 50000
  }
  budget "daily-spend" {
    hosts   = ["api.stripe.com"]
    methods = ["POST"]
    paths   = ["/v1/charges"]
    amount  = request.form.amount
    limit   = 200000
    per     = "24h"
    shared  = true
  }

  allow "customers" {
    hosts   = ["api.stripe.com"]
    methods = ["GET"]
    paths   = ["/v1/customers/**"]
    label   = "pii"
  }
  allow "reports" {
    hosts   = ["reports.s3.amazonaws.com", "reports.s3.*.amazonaws.com"]
    methods = ["PUT", "POST", "DELETE"]
    when    = contains(["PutObject", "CreateMultipartUpload", "UploadPart", "CompleteMultipartUpload", "AbortMultipartUpload"], aws.action)
  }
  deny "no-uploads-after-pii" {
    hosts   = ["**.amazonaws.com"]
    when    = contains(sandbox.labels, "pii")
    message = "file reports from a sandbox that has not read customer records"
  }

  react "probing" {
    reasons = ["no_rule"]
    count   = 50
    within  = "1m"
    cut_off = true
  }
}

test "a small charge passes" {
  policy  = "billing"
  request = "POST https://api.stripe.com/v1/charges"
  body    = "amount=2000&currency=usd"
  expect  = "allow"
}

test "a large charge waits for a person" {
  policy  = "billing"
  request = "POST https://api.stripe.com/v1/charges"
  body    = "amount=90000&currency=usd"
  expect  = "ask"
}

test "an amount given twice is refused" {
  policy  = "billing"
  request = "POST https://api.stripe.com/v1/charges"
  body    = "amount=1&currency=usd&amount=90000"
  expect  = "deny"
  reason  = "budget"
}

test "refunds are refused" {
  policy  = "billing"
  request = "POST https://api.stripe.com/v1/charges/ch_1/refunds"
  expect  = "deny"
}

test "reports are filed" {
  policy  = "billing"
  request = "PUT https://reports.s3.amazonaws.com/2026/01.csv"
  expect  = "allow"
}

test "but not after customer records were read" {
  policy  = "billing"
  labels  = ["pii"]
  request = "PUT https://reports.s3.amazonaws.com/2026/01.csv"
  expect  = "deny"
  rule    = "no-uploads-after-pii"
}
