# Weir's settings. Each has a default, which is the value shown.
# After a change: systemctl restart weir. Running sandboxes are kept.

rules     = "/etc/weir/rules"
state_dir = "/var/lib/weir"

# "namespace" needs no KVM, and shares the host's kernel with the agent.
driver = "firecracker"

# How long a sandbox lives unless --ttl says otherwise.
ttl = "1h"
