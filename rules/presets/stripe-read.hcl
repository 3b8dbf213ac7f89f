# Reading Stripe's API. Nothing is created or changed.
ruleset "stripe-read" {
  allow "stripe-read" {
    hosts   = ["api.stripe.com"]
    ports   = [443]
    methods = ["GET"]
    paths   = ["/v1/**", "/v2/**"]
  }
}

test "listing charges" {
  ruleset = "stripe-read"
  request = "GET https://api.stripe.com/v1/charges?limit=3"
  expect  = "allow"
}

test "charging" {
  ruleset = "stripe-read"
  request = "POST https://api.stripe.com/v1/charges"
  expect  = "deny"
}

test "uploading a file" {
  ruleset = "stripe-read"
  request = "POST https://files.stripe.com/v1/files"
  expect  = "deny"
}
