# Payments and commerce.

detector "stripe-key" {
  description = "a live Stripe key"
  pattern     = "[sr]k_live_[A-Za-z0-9]{24,}"
  entropy     = 3
}

# Stripe's documentation is full of working test keys.
detector "stripe-test-key" {
  description = "a Stripe test key"
  pattern     = "[sr]k_test_[A-Za-z0-9]{24,}"
  entropy     = 3
  except      = "^sk_test_(?:4eC39HqLyjWD|BQokikJOvBiI|26PHem9AhJZv|tR3PYbcVNZZ7|CGGvfNiIPwLX)"
}

# The example of Standard Webhooks is left out.
detector "webhook-secret" {
  description = "a webhook signing secret"
  pattern     = "whsec_[A-Za-z0-9+/]{32,}"
  entropy     = 3
  except      = "^whsec_MfKQ9r8GKYqr"
}

detector "square-token" {
  description = "a Square token"
  pattern     = "sq0atp-[A-Za-z0-9_-]{22}|sq0csp-[A-Za-z0-9_-]{43}"
  entropy     = 3
}

detector "braintree-token" {
  description = "a Braintree access token"
  pattern     = "access_token\\$production\\$[a-z0-9]{16}\\$[0-9a-f]{32}"
  entropy     = 3
}

detector "shopify-token" {
  description = "a Shopify token"
  pattern     = "shp(?:at|ca|pa|ss)_[0-9a-fA-F]{32}"
  entropy     = 3
}

detector "plaid-token" {
  description = "a Plaid access token"
  pattern     = "access-(?:production|development)-[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
  entropy     = 3
}

detector "flutterwave-key" {
  description = "a Flutterwave secret key"
  pattern     = "FLWSECK(?:_TEST)?-[0-9a-f]{32}-X"
  entropy     = 3
}

detector "paddle-key" {
  description = "a Paddle key"
  pattern     = "pdl_live_apikey_[a-z0-9]{26}_[A-Za-z0-9]{22}_[A-Za-z0-9]{3}"
  entropy     = 3
}

detector "easypost-key" {
  description = "an EasyPost key"
  pattern     = "EZAK[A-Za-z0-9]{54}"
  alone       = true
  entropy     = 3
}

detector "shippo-token" {
  description = "a Shippo token"
  pattern     = "shippo_live_[0-9a-f]{40}"
  entropy     = 3
}
