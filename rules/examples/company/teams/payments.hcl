policy "payments" {
  use = ["intranet", "stripe-read"]

  allow "old-gateway" {
    hosts       = ["gateway.vendor.example.com"]
    paths       = ["/v1/**"]
    description = "Until the last merchants have moved."
    owner       = "payments"
    ticket      = "PAY-412"
    expires     = "2030-01-31"
  }
}

test "the exception holds on its last day" {
  policy  = "payments"
  request = "POST https://gateway.vendor.example.com/v1/settle"
  time    = "2030-01-31 23:59"
  expect  = "allow"
}

test "and not after it" {
  policy  = "payments"
  request = "POST https://gateway.vendor.example.com/v1/settle"
  time    = "2030-02-01"
  expect  = "deny"
}
