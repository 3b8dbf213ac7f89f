# What a node's daemon may do in Nomad. It cannot change the rules or undo a revocation.
namespace "default" {
  variables {
    path "weir/orders" { capabilities = ["read"] }
    path "weir/rules/*" { capabilities = ["read"] }
    path "weir/secrets/*" { capabilities = ["read"] }
    path "weir/nodes/*" { capabilities = ["read", "write", "destroy"] }
    path "weir/budgets/*" { capabilities = ["read", "write"] }
  }
}
