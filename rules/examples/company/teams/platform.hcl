policy "platform" {
  use = ["intranet", "github-read", "go", "npm"]

  allow "deploy" {
    hosts   = ["deploy.corp.example"]
    methods = ["POST"]
    days    = "mon-thu"
    hours   = "09:00-16:00"
    zone    = "Europe/Berlin"
    owner   = "platform"
  }
}

test "deploys pass in office hours" {
  policy  = "platform"
  request = "POST https://deploy.corp.example/releases"
  time    = "2027-03-02 10:00 Europe/Berlin"
  expect  = "allow"
}

test "none on a Friday" {
  policy  = "platform"
  request = "POST https://deploy.corp.example/releases"
  time    = "2027-03-05 10:00 Europe/Berlin"
  expect  = "deny"
}

test "deleting a page waits for a person" {
  policy  = "platform"
  request = "DELETE https://wiki.corp.example/pages/7"
  expect  = "ask"
  rule    = "internal-deletes"
}
