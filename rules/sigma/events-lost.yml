title: Flow Events Were Lost
id: 0aed40b5-73e4-4261-a7b0-525342080b1f
status: experimental
description: Weir could not write some events to its log, or a sink dropped them or had them rejected.
author: The Weir project
tags:
  - attack.defense-evasion
  - attack.t1562.006
logsource:
  product: weir
  service: flows
detection:
  selection:
    kind: control
    action:
      - log.gap
      - sink.gap
      - sink.rejected
  condition: selection
falsepositives:
  - A collector outage longer than the spool holds
level: medium
