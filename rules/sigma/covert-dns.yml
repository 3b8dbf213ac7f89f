title: DNS Used As A Covert Channel
id: e6a3edbe-5d06-47ab-8e89-e8c5b1423ae7
status: experimental
description: A sandbox used up its budget of new labels under a wildcard, or tried DNS over HTTPS.
author: The Weir project
tags:
  - attack.command-and-control
  - attack.t1071.004
logsource:
  product: weir
  service: flows
detection:
  selection:
    reason:
      - dns_tunnel
      - doh
  condition: selection
falsepositives:
  - A crawler that visits many subdomains of one site
level: high
