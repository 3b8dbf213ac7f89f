# stripe-read, and taking payments. No refunds, payouts, transfers or webhooks.
ruleset "stripe" {
  use = ["stripe-read"]

  allow "stripe-payments" {
    hosts   = ["api.stripe.com"]
    ports   = [443]
    methods = ["POST"]
    paths = [
      "/v1/charges",
      "/v1/charges/*",
      "/v1/charges/*/capture",
      "/v1/checkout/sessions/**",
      "/v1/customers",
      "/v1/customers/*",
      "/v1/invoiceitems/**",
      "/v1/invoices/**",
      "/v1/payment_intents/**",
      "/v1/payment_links/**",
      "/v1/payment_methods/**",
      "/v1/prices/**",
      "/v1/products/**",
      "/v1/setup_intents/**",
      "/v1/subscriptions/**",
    ]
    # These make a payment a transfer to another account.
    when = (
      request.form.transfer_data == null && request.form.destination == null
      && request.form["payment_intent_data[transfer_data]"] == null && request.form["subscription_data[transfer_data]"] == null
    )
  }
}

test "a payment" {
  ruleset = "stripe"
  request = "POST https://api.stripe.com/v1/payment_intents"
  expect  = "allow"
}

test "reading" {
  ruleset = "stripe"
  request = "GET https://api.stripe.com/v1/balance"
  expect  = "allow"
}

test "a refund" {
  ruleset = "stripe"
  request = "POST https://api.stripe.com/v1/refunds"
  expect  = "deny"
}

test "a refund through its charge" {
  ruleset = "stripe"
  request = "POST https://api.stripe.com/v1/charges/ch_1/refunds"
  expect  = "deny"
}

test "a payout" {
  ruleset = "stripe"
  request = "POST https://api.stripe.com/v1/payouts"
  expect  = "deny"
}

test "a webhook" {
  ruleset = "stripe"
  request = "POST https://api.stripe.com/v1/webhook_endpoints"
  expect  = "deny"
}

test "a transfer within a payment" {
  ruleset = "stripe"
  request = "POST https://api.stripe.com/v1/checkout/sessions"
  body    = "mode=payment&payment_intent_data[transfer_data][destination]=acct_1"
  expect  = "deny"
}

test "a field that is given twice" {
  ruleset = "stripe"
  request = "POST https://api.stripe.com/v1/payment_intents"
  body    = "amount=100&expand[]=customer&expand[]=invoice"
  expect  = "allow"
}
