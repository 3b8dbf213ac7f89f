# What holds for every team. docs/changing-rules.md takes a change through these files.

include = ["teams"]

# A job of the security team's rewrites this file. The daemon takes each version up by itself.
list "malware" {
  file = "feeds/malware.txt"
}

baseline "company" {
  deny "feed" {
    hosts   = list.malware
    owner   = "security"
    message = "this host is on the company's threat feed"
  }
  deny "paste-sites" {
    hosts       = [".paste.example.net", ".drop.example.org"]
    description = "Anyone can read what is posted there."
    owner       = "security"
  }
  ask "internal-deletes" {
    hosts   = [".corp.example"]
    methods = ["DELETE"]
    owner   = "it"
  }
  budget "upload" {
    meter = "bytes"
    limit = "5GiB"
    per   = "24h"
  }
  react "beacon" {
    reasons = ["rule"]
    count   = 20
    within  = "1m"
    cut_off = true
  }
  inspect {
    secrets = "redact"
  }
  # The time server is the one host that a team may reach with a protocol that Weir cannot read.
  uninspected = ["time.corp.example"]
}

test "no team reaches a host on the feed" {
  policy  = "*"
  request = "GET https://cdn.malware.example.com/payload"
  expect  = "deny"
  rule    = "feed"
}

test "no team reaches a paste site" {
  policy  = "*"
  request = "POST https://paste.example.net/new"
  expect  = "deny"
  rule    = "paste-sites"
}
