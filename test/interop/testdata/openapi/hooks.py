"""Points schemathesis at a sandbox that exists, and keeps what it makes up inside the lab."""

import os
import re
from typing import Any

import schemathesis

# Schemathesis learns real ids from replies. With one, these would end its token, end or stop
# the sandbox, copy its root, or never finish.
SPARED = {"RemoveToken", "Remove", "Extend", "Pause", "CommitImage", "Capture", "WatchFiles"}
# A member that names a file or a host gets a prefix that is the lab's.
HERE = os.getcwd() + "/"
PREFIXES = {"image": HERE, "source": HERE, "namespace": HERE, "reference": "registry.example.com/"}


def confined(value: Any, name: str = "") -> Any:
    if isinstance(value, dict):
        return {key: confined(member, str(key).lower()) for key, member in value.items()}
    if isinstance(value, list):
        return [confined(item) for item in value]
    if isinstance(value, str) and value and name in PREFIXES:
        return PREFIXES[name] + re.sub(r"\.\.+", ".", value)
    return value


@schemathesis.hook
def before_call(context: Any, case: Any, kwargs: Any) -> None:
    operation = case.operation.definition.raw["operationId"]
    case.body = confined(case.body)
    if operation in SPARED:
        case.path_parameters["id"] = f"no-{case.path_parameters.get('id')}"
    elif case.path.startswith("/v1/sandboxes/{id}"):
        case.path_parameters["id"] = "fuzzed"
    if operation == "Flows" and case.query:
        case.query.pop("follow", None)
