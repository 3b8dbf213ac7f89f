# Rust crates through cargo's sparse index. No publishing.
ruleset "crates" {
  allow "crates-read" {
    hosts   = ["index.crates.io", "static.crates.io"]
    ports   = [443]
    methods = ["GET", "HEAD"]
  }
  allow "crates-api" {
    hosts   = ["crates.io"]
    ports   = [443]
    methods = ["GET", "HEAD"]
    paths   = ["/api/v1/crates/**"]
  }
}

test "the index" {
  ruleset = "crates"
  request = "GET https://index.crates.io/se/rd/serde"
  expect  = "allow"
}

test "a crate" {
  ruleset = "crates"
  request = "GET https://static.crates.io/crates/serde/1.0.0/download"
  expect  = "allow"
}

test "searching" {
  ruleset = "crates"
  request = "GET https://crates.io/api/v1/crates?q=serde"
  expect  = "allow"
}

test "publishing" {
  ruleset = "crates"
  request = "PUT https://crates.io/api/v1/crates/new"
  expect  = "deny"
}

test "yanking" {
  ruleset = "crates"
  request = "DELETE https://crates.io/api/v1/crates/serde/1.0.0/yank"
  expect  = "deny"
}
