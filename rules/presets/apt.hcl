# Packages from Debian's and Ubuntu's own archives.
ruleset "apt" {
  # apt checks signatures itself, and uses plain HTTP by default.
  allow "apt-debian" {
    hosts   = ["deb.debian.org", "security.debian.org"]
    methods = ["GET", "HEAD"]
  }
  allow "apt-ubuntu" {
    hosts = [
      "archive.ubuntu.com",
      "*.archive.ubuntu.com",
      "*.ec2.archive.ubuntu.com",
      "security.ubuntu.com",
      "ports.ubuntu.com",
    ]
    methods = ["GET", "HEAD"]
  }
}

test "an index" {
  ruleset = "apt"
  request = "GET http://deb.debian.org/debian/dists/stable/InRelease"
  expect  = "allow"
}

test "a package" {
  ruleset = "apt"
  request = "GET http://deb.debian.org/debian/pool/main/g/gcc/g%2b%2b_12.2.0-3_amd64.deb"
  expect  = "allow"
}

test "a country's mirror" {
  ruleset = "apt"
  request = "GET http://de.archive.ubuntu.com/ubuntu/dists/noble/InRelease"
  expect  = "allow"
}

test "a PPA, which anyone can make" {
  ruleset = "apt"
  request = "GET https://ppa.launchpadcontent.net/a/b/ubuntu/dists/noble/InRelease"
  expect  = "deny"
}

test "an upload" {
  ruleset = "apt"
  request = "PUT http://deb.debian.org/debian/x.deb"
  expect  = "deny"
}
