title: Sandbox Forged Its Address
id: 0fa2084a-284b-43ee-ae6c-9e9974e8ac26
status: experimental
description: A guest sent frames with a MAC or IP address that is not its own, which takes root within the guest.
author: The Weir project
tags:
  - attack.credential-access
  - attack.t1557
logsource:
  product: weir
  service: flows
detection:
  selection:
    reason: spoofed
  condition: selection
falsepositives:
  - A container engine within the guest that bridges without NAT
level: high
