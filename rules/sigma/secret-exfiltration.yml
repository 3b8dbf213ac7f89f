title: Secret On Its Way Out Of A Sandbox
id: 5cfa0d9c-2780-4306-b88b-3b7548b6f775
status: experimental
description: A sandbox tried to send something that a detector takes for a secret, or a real credential that Weir holds, and was refused. A secret that was redacted has the verdict flag, and does not match.
author: The Weir project
tags:
  - attack.exfiltration
  - attack.t1567
logsource:
  product: weir
  service: flows
detection:
  selection:
    reason: secret
    verdict: deny
  condition: selection
falsepositives:
  - A test fixture with a real-looking key, pushed to a repository
level: high
