"""Holds a sandbox and a running command while the test takes the daemon away, once for each line of input."""

import sys

from e2b import AuthenticationException, Sandbox

box = Sandbox.create(metadata={"a": "b"}, allow_internet_access=False)
for step in sys.stdin:
    if step == "revoked\n":
        try:
            box.commands.run("true")
        except AuthenticationException:
            print("all done")
        break
    command = box.commands.run("rm -f go; echo before; until [ -e go ]; do sleep 0.05; done; seq 20000", background=True, timeout=0)
    next(iter(command))
    print("ready for", step, flush=True)
    sys.stdin.readline()
    box.files.write("go", "")
    assert command.wait().stdout == "before\n" + "".join(f"{n}\n" for n in range(1, 20001))
    assert box.get_info().metadata == {"a": "b"}
    assert "narrowed" in box.commands.run("curl -sS https://api.example.com/").stdout
    print("survived", step, flush=True)
