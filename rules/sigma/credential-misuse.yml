title: Credential Used Outside Its Scope
id: 1a942c7b-d55c-42a7-a6e5-d3dca0786a94
status: experimental
description: A sandbox sent a placeholder to a host that it is not for, brought a credential of its own to a brokered service, or used one that was revoked.
author: The Weir project
tags:
  - attack.credential-access
  - attack.t1528
logsource:
  product: weir
  service: flows
detection:
  selection:
    reason:
      - credential_scope
      - foreign_credential
      - revoked
  condition: selection
falsepositives:
  - A tool that sends one token to every registry
level: high
