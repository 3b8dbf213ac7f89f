# Installing from PyPI. No uploading.
ruleset "pypi" {
  allow "pypi-index" {
    hosts   = ["pypi.org"]
    ports   = [443]
    methods = ["GET", "HEAD"]
    paths   = ["/simple/**", "/pypi/**", "/integrity/**"]
  }
  allow "pypi-files" {
    hosts   = ["files.pythonhosted.org"]
    ports   = [443]
    methods = ["GET", "HEAD"]
    paths   = ["/packages/**"]
  }
}

test "the index" {
  ruleset = "pypi"
  request = "GET https://pypi.org/simple/requests/"
  expect  = "allow"
}

test "the JSON API" {
  ruleset = "pypi"
  request = "GET https://pypi.org/pypi/requests/json"
  expect  = "allow"
}

test "a wheel with a local version" {
  ruleset = "pypi"
  request = "GET https://files.pythonhosted.org/packages/ab/cd/torch-2.1%2Bcpu-py3-none-any.whl"
  expect  = "allow"
}

test "uploading" {
  ruleset = "pypi"
  request = "POST https://upload.pypi.org/legacy/"
  expect  = "deny"
}

test "the old upload address" {
  ruleset = "pypi"
  request = "POST https://pypi.org/pypi"
  expect  = "deny"
}

test "the account pages" {
  ruleset = "pypi"
  request = "GET https://pypi.org/manage/account/"
  expect  = "deny"
}
