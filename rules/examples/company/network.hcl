# Split DNS: only the company's name servers hear of its names, and they hear of no others.
upstream "corp" {
  hosts     = [".corp.example"]
  networks  = ["10.20.0.0/16"]
  resolvers = ["10.20.0.53", "10.20.0.54"]
}

ruleset "intranet" {
  allow "wiki" {
    hosts = ["wiki.corp.example"]
  }
  allow "time" {
    protocol = "udp"
    hosts    = ["time.corp.example"]
    ports    = [123]
  }
}
