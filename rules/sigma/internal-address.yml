title: Sandbox Reached For An Internal Address
id: 3d8f0b52-bc7a-4c4c-8b48-8cac3cdf7fb0
status: experimental
description: An allowed name resolved to a private address or to the host, or a request named one host in its handshake and another in its header.
author: The Weir project
tags:
  - attack.discovery
  - attack.t1046
logsource:
  product: weir
  service: flows
detection:
  selection:
    reason:
      - private_address
      - host_mismatch
  condition: selection
falsepositives:
  - An internal service whose upstream block lacks its network
level: medium
