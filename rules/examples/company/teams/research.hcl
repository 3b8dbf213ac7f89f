policy "research" {
  use = ["intranet", "pypi"]

  # weir:accept shared-domain This team reads the open web, and holds no credential.
  allow "web" {
    hosts   = ["**"]
    methods = ["GET", "HEAD"]
  }
}

test "it reads the web" {
  policy  = "research"
  request = "GET https://news.example.com/today"
  expect  = "allow"
}

test "and posts nothing" {
  policy  = "research"
  request = "POST https://news.example.com/comments"
  expect  = "deny"
}
