# Weir's settings. Each has a default, which is the value shown.
# After a change: weir upgrade, which cuts nothing. A new state_dir takes a restart.

rules     = "/etc/weir/rules"
state_dir = "/var/lib/weir"

# "namespace" needs no KVM, and shares the host's kernel with the agent.
driver = "firecracker"

# How long a sandbox lives unless --ttl says otherwise.
ttl = "1h"

# Members of this group use the daemon without root, under the policies that are
# granted here to all of them, or with `weir developer add` to one.
developers {
  group    = "weir"
  policies = []
}
