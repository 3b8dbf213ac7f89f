title: Large Upload From A Sandbox
id: 26ea0de2-6c12-44f9-875a-ed4a0b0e7a91
status: experimental
description: A sandbox sent more to one host than its policy expects.
author: The Weir project
tags:
  - attack.exfiltration
  - attack.t1048
logsource:
  product: weir
  service: flows
detection:
  selection:
    reason: large_transfer
  condition: selection
falsepositives:
  - A build that uploads its artefacts
level: medium
