# What `weir fleet` needs. Whoever can publish rules can make the nodes send their
# secrets anywhere and run any program, so guard this as you would root on them.
namespace "default" {
  variables {
    path "weir/orders" { capabilities = ["read", "write"] }
    path "weir/rules/*" { capabilities = ["read", "write", "destroy"] }
    path "weir/nodes/*" { capabilities = ["read", "list"] }
  }
}

node {
  policy = "read"
}
