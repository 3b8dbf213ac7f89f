"""Pauses, forks and snapshots a microVM through E2B's Python SDK. No call has a time limit, for the emulated host."""

import sys
import time

from e2b import ALL_TRAFFIC, E2B, SandboxException, SandboxNotRunningException

Sandbox = E2B(request_timeout=0).Sandbox
CURL = "curl -sS --cacert /etc/ssl/weir-ca.crt "


def out(box, command):
    return box.commands.run(command, timeout=0, shell=["/bin/sh", "-c"]).stdout


def fails(call, kind):
    try:
        call()
    except kind:
        return True


def intact(box):
    """It has the process and the file, uses the key, and is still narrowed."""
    said = out(box, f'cat /proc/{echo.pid}/comm note; {CURL} -H "Authorization: Bearer $KEY" https://api.example.com/{box.sandbox_id}')
    assert said.startswith("cat\nkept"), said
    assert box.get_info().network["allow_out"] == ["api.example.com"]
    print(box.sandbox_id, flush=True)


box = Sandbox.create(timeout=3600, metadata={"a": "b"}, network={"allow_out": ["api.example.com"], "deny_out": [ALL_TRAFFIC]})
box.files.write("note", "kept")
echo = box.commands.run("exec cat", background=True, stdin=True, timeout=0, shell=["/bin/sh", "-c"])
lines = (text for text, _, _ in echo)
echo.send_stdin("before\n")
assert next(lines) == "before\n"

# The SDK has a stream open, which goes on after the fork.
[child] = box.fork(timeout=3600)
echo.send_stdin("after\n")
assert next(lines) == "after\n"
intact(child)
child.files.write("only", "the child's")
assert not box.files.exists("only") and child.get_info().metadata == {"a": "b"}
assert "narrowed" in out(child, CURL + "https://other.example.com/")
child.kill()

assert box.pause() and not box.is_running() and fails(lambda: next(lines), SandboxNotRunningException)
intact(Sandbox.connect(box.sandbox_id, timeout=3600))

snapshot = box.create_snapshot("mine")
assert Sandbox.list_snapshots().next_items() == [snapshot] and box.kill()
assert Sandbox.list_snapshots(api_key=sys.argv[1]).next_items() == []
assert fails(lambda: Sandbox.create(snapshot.snapshot_id, api_key=sys.argv[1]), SandboxException)
lazy = Sandbox.create("mine", timeout=1, lifecycle={"on_timeout": "pause"})
while lazy.get_info().state != "paused":
    time.sleep(0.5)
intact(lazy.connect(timeout=3600))
assert lazy.kill() and Sandbox.delete_snapshot("mine") and not Sandbox.delete_snapshot("mine")

with Sandbox.create("prepared", timeout=3600) as prepared:
    assert prepared.files.read("/tmp/note") == "the operator's"
