"""Takes E2B's Python SDK through all that docs/e2b.md says of it, on a driver that cannot save a sandbox."""

import asyncio
import contextlib
import io
import os
import subprocess
import time

import e2b
from e2b import AsyncSandbox, FileType, PtySize, Sandbox, SandboxQuery, SandboxState

OTHER = {"api_key": os.environ["OTHER_KEY"]}
CURL = "curl -sS --max-time 60 "


@contextlib.contextmanager
def raises(kind, text=""):
    try:
        yield
    except kind as e:
        assert text in str(e), e
    else:
        raise AssertionError(f"no {kind.__name__} about {text!r}")


def until(done):
    for _ in range(3000):
        if result := done():
            return result
        time.sleep(0.02)
    raise AssertionError("it never happened")


def out(box, command, **options):
    return box.commands.run(command, **options).stdout


def left(box):
    return box.get_info().end_at.timestamp() - time.time()


def sandboxes(box):
    info = box.get_info()
    assert (info.template_id, info.state, info.metadata) == ("base", "running", METADATA), info
    assert box.is_running() and 500 < left(box) <= 600 and info.memory_mb > 0
    box.set_timeout(100)
    assert 50 < left(box) <= 100
    assert out(Sandbox.connect(box.sandbox_id, timeout=900), "echo $GREETING") == "héllo\n"
    box.connect(timeout=5)
    assert left(box) > 800, "connecting shortened its time"

    key = {"idempotency_key": "once-" + box.sandbox_id, "memory_mb": 256}
    small = Sandbox.create("small", **key)
    assert Sandbox.create("small", **key).sandbox_id == small.sandbox_id
    assert small.get_info().memory_mb == 256 and out(small, "pwd") == "/tmp\n"
    pages = Sandbox.list(limit=1)
    assert [s.sandbox_id for s in pages.next_items() + pages.next_items()] == [small.sandbox_id, box.sandbox_id]
    assert not pages.has_next
    for query, want in [
        (SandboxQuery(metadata=METADATA), [box]),
        (SandboxQuery(metadata={"job": "another"}), []),
        (SandboxQuery(template="small"), [small]),
        (SandboxQuery(state=[SandboxState.PAUSED]), []),
    ]:
        assert [s.sandbox_id for s in Sandbox.list(query).next_items()] == [s.sandbox_id for s in want], query
    with raises(e2b.RateLimitException, "your limit is 2"):
        Sandbox.create(retries=0)

    waiting = small.commands.run("sleep 600", background=True)
    assert not Sandbox.kill(small.sandbox_id[:-1]), "a prefix named a sandbox"
    small.set_timeout(1)
    with raises(e2b.SandboxNotRunningException):
        waiting.wait()
    assert not small.is_running() and not small.kill()
    with raises(e2b.SandboxNotFoundException):
        small.get_info()
    with raises(e2b.SandboxNotRunningException):
        small.files.read("a")


def pausing(box):
    counter = box.commands.run("sleep 600", background=True)
    assert box.pause() and not box.pause() and not box.is_running()
    assert box.get_info().state == "paused" and left(box) > 3600
    with raises(e2b.SandboxNotRunningException, "paused"):
        counter.wait()
    with raises(e2b.SandboxNotRunningException, "paused"):
        box.commands.run("true")
    box.connect(timeout=600)
    assert left(box) <= 600 and box.commands.kill(counter.pid)

    with Sandbox.create(timeout=1, lifecycle={"on_timeout": "pause", "auto_resume": True}) as lazy:
        until(lambda: lazy.get_info().state == "paused")
        assert lazy.is_running()
        until(lambda: lazy.get_info().state == "paused")


def commands(box):
    assert out(box, "echo $A $PWD; id -un", envs={"A": "b c"}, cwd="/tmp") == "b c /tmp\nagent\n"
    assert out(box, "id -un", user="root") == "root\n" and out(box, "id -un", user="user") == "agent\n"
    assert out(box, "cat") == ""
    assert out(box, "seq 700000") == "".join(f"{n}\n" for n in range(1, 700001))
    try:
        box.commands.run("echo a; echo b >&2; exit 3")
        raise AssertionError("no failure")
    except e2b.CommandExitException as e:
        assert (e.exit_code, e.stdout, e.stderr) == (3, "a\n", "b\n"), e
    with raises(e2b.SandboxException, "nobody-here"):
        box.commands.run("true", user="nobody-here")
    with raises(e2b.SandboxException, "/nowhere"):
        box.commands.run("true", cwd="/nowhere")
    with raises(e2b.TimeoutException):
        box.commands.run("sleep 600", timeout=0.3)
    until(lambda: box.commands.list() == [])

    # Its first line arrives while it waits for the answer to it.
    talk = box.commands.run("echo ready; cat", background=True, stdin=True)

    def answer(text):
        if text == "ready\n":
            talk.send_stdin("one ")
            box.commands.stream_input(talk.pid, ["two ", b"three"])
            talk.close_stdin()

    assert talk.wait(on_stdout=answer).stdout == "ready\none two three"
    count = box.commands.run("wc -c", background=True, stdin=True)
    count.send_stdin(bytes(2_000_000))
    count.close_stdin()
    assert count.wait().stdout == "2000000\n"

    script = "echo $$; read x; echo got $x"
    first = box.commands.run(script, background=True, stdin=True, envs={"A": "b"}, cwd="/tmp")
    assert next(iter(first))[0] == f"{first.pid}\n"
    first.disconnect()
    [listed] = box.commands.list()
    assert (listed.pid, listed.args[-1], listed.envs, listed.cwd) == (first.pid, script, {"A": "b"}, "/tmp"), listed
    again = Sandbox.connect(box.sandbox_id).commands.connect(first.pid)
    again.send_stdin("it\n")
    assert again.wait().stdout == "got it\n"

    doomed = box.commands.run("sleep 600", background=True)
    assert doomed.kill()
    with raises(e2b.CommandExitException):
        doomed.wait()
    assert not doomed.kill()
    with raises(e2b.NotFoundException):
        box.commands.connect(doomed.pid)


def terminals(box):
    shell, seen = box.pty.create(PtySize(rows=10, cols=50)), []
    box.pty.resize(shell.pid, PtySize(rows=30, cols=100))
    shell.disconnect()
    shell = box.pty.connect(shell.pid)
    box.pty.send_stdin(shell.pid, b"stty size; exit\n")
    assert shell.wait(on_pty=seen.append).exit_code == 0 and b"30 100" in b"".join(seen), seen
    assert box.pty.kill(box.pty.create(PtySize(rows=10, cols=50)).pid)


def files(box):
    f, data, odd = box.files, os.urandom(3_000_000), 'd/a "b" \\ é%22+.txt'
    assert f.write("d/e/text", "é\n").path == "/home/agent/d/e/text" and f.read("~/d/e/text") == "é\n"
    for options in [{}, {"gzip": True}, {"use_octet_stream": True}]:
        f.write("d/big", data, **options)
        assert f.read("d/big", format="bytes") == data
        f.write("d/big", "")
    f.write("d/big", io.BytesIO(data))
    assert b"".join(f.read("d/big", format="stream")) == data
    f.write(odd, "odd")
    f.write_files([{"path": '/tmp/x/one "é"', "data": "1"}, {"path": "d/two", "data": b"2"}])
    assert out(box, "cat /tmp/x/one* d/two; ln -s e d/link") == "12" and f.exists('/tmp/x/one "é"')
    listed = {e.name: e.type for e in f.list("d")}
    assert listed == {odd[2:]: FileType.FILE, "big": FileType.FILE, "two": FileType.FILE, "e": FileType.DIR, "link": FileType.SYMLINK}, listed
    assert "/home/agent/d/e/text" in [e.path for e in f.list("d", depth=2)]
    info = f.get_info("d/big")
    assert (info.size, info.mode, info.permissions, info.owner) == (len(data), 0o644, "-rw-r--r--", "agent"), info
    assert abs(info.modified_time.timestamp() - time.time()) < 600 and f.get_info("d/link").symlink_target == "e"
    assert f.make_dir("d/f/g") and not f.make_dir("d/f/g")
    assert f.rename("d/two", "d/h/three").name == "three" and not f.exists("d/two") and not f.exists("d/big/below")

    for wrong in [lambda: f.read("d"), lambda: f.make_dir("d/big"), lambda: f.list("d/big")]:
        with raises(e2b.InvalidArgumentException):
            wrong()
    for missing in [f.read, f.list, f.get_info, f.watch_dir, lambda path: f.rename(path, "b")]:
        with raises(e2b.FileNotFoundException):
            missing("d/none")
    with raises(e2b.SandboxException, "permission denied"):
        f.write("/etc/mine", data)
    f.write("/etc/mine", "root's", user="root")

    watch, events = f.watch_dir("d", recursive=True, include_entry=True), []
    box.commands.run("touch d/e/new; rm d/big")
    until(lambda: events.extend(watch.get_new_events()) or ("big", "remove") in [(e.name, e.type.value) for e in events])
    assert (events[0].name, events[0].type.value, events[0].entry.path) == ("e/new", "create", "/home/agent/d/e/new"), events
    watch.stop()
    f.remove("d")
    assert not f.exists("d")


def policy(box):
    assert "refused" not in out(box, CURL + '-H "Authorization: Bearer $API_KEY" https://api.example.com/keyed')
    print(out(box, "env; cat /proc/*/environ 2>/dev/null; true").replace("\0", "\n"))  # the test looks for the real key in it
    assert "no_rule" in out(box, CURL + "https://other.example.org/")
    assert "approval" not in out(box, CURL + "https://api.example.com/held/yes")
    assert "approval_denied" in out(box, CURL + "https://api.example.com/held/no")


def narrowing(_):
    def reaches(box, host):
        return "narrowed" not in out(box, CURL + f"https://{host}/")

    with Sandbox.create(allow_internet_access=False) as box:
        assert not reaches(box, "api.example.com") and box.get_info().allow_internet_access is False
    only = {"allow_out": ["*.example.com"], "deny_out": [e2b.ALL_TRAFFIC]}
    with Sandbox.create(network=only) as box:
        assert reaches(box, "a.docs.example.com") and not reaches(box, "example.net")
        assert only.items() <= box.get_info().network.items()
        box.update_network(only | {"allow_out": ["api.example.com"]})
        assert reaches(box, "api.example.com") and not reaches(box, "a.docs.example.com")
        for wider in [only, {}, {"allow_internet_access": True}]:
            with raises(e2b.SandboxException, "nothing widens"):
                box.update_network(wider)
    with raises(e2b.SandboxException, "does not allow other.example.org"):
        Sandbox.create(network=only | {"allow_out": ["other.example.org"]})


def fetch(box, port, *headers):
    scheme = "http" if "E2B_API_URL" in os.environ else "https"
    command = ["curl", "-sS", "-w", " %{http_code}", f"{scheme}://{box.get_host(port)}/a?b;c"]
    return subprocess.check_output(command + [word for h in headers for word in ("-H", h)], text=True)


def ports(box):
    box.files.write("server.py", open(os.path.dirname(__file__) + "/server.py").read())
    server = box.commands.run("python3 server.py", background=True, timeout=0)
    next(iter(server))
    token = "e2b-traffic-access-token: " + box.traffic_access_token
    answer = fetch(box, 8000, token)
    assert answer.startswith("/a?b;c") and answer.endswith(" 200") and "token" not in answer.lower(), answer
    assert fetch(box, 8000).endswith(" 401") and fetch(box, 8001, token).endswith(" 502")
    assert fetch(box, 49983, token, "X-Access-Token: " + box.traffic_access_token).endswith(" 401")
    if url := os.environ.get("E2B_SANDBOX_URL"):
        routed = ["-H", token, "-H", "E2b-Sandbox-Id: " + box.sandbox_id, "-H", "E2b-Sandbox-Port: 8000"]
        assert subprocess.check_output(["curl", "-sS", url + "/routed", *routed]).startswith(b"/routed")
    server.kill()


def strangers(box):
    id, me = box.sandbox_id, box._envd_access_token
    with Sandbox.create(**OTHER) as theirs:
        assert [s.sandbox_id for s in Sandbox.list(**OTHER).next_items()] == [theirs.sandbox_id]
        assert not Sandbox.kill(id, **OTHER)
        for call in [Sandbox.connect, Sandbox.get_info, Sandbox.pause, Sandbox.fork, Sandbox.create_snapshot]:
            with raises(e2b.SandboxNotFoundException):
                call(id, **OTHER)
        for call, argument in [(Sandbox.set_timeout, 1), (Sandbox.update_network, {"allow_internet_access": False})]:
            with raises(e2b.SandboxNotFoundException):
                call(id, argument, **OTHER)
        assert fetch(box, 49983, "X-Access-Token: " + me).endswith(" 501"), "control"
        for token in [theirs._envd_access_token, theirs.traffic_access_token, OTHER["api_key"], me[:-2]]:
            for port in [49983, 8000]:
                assert fetch(box, port, "X-Access-Token: " + token, "e2b-traffic-access-token: " + token).endswith(" 401")
    with raises(e2b.SandboxException, "not granted"):
        Sandbox.create("secret")
    with raises(e2b.AuthenticationException):
        Sandbox.create(api_key="weir_wrong")


def unsupported(box):
    for text, options in {
        "MCP": {"mcp": {"duckduckgo": {}}, "template": "base"},
        "volumes": {"volume_mounts": {"/data": "data"}},
        "identities": {"iam": {"tokens": {"a": {"audience": "b", "token_type": "JWT-SVID"}}}},
        "public traffic": {"network": {"allow_public_traffic": True}},
        "add headers": {"network": {"rules": {"a.example": [{"transform": {"headers": {"a": "b"}}}]}}},
        "proxy": {"network": {"egress_proxy": {"address": "proxy.example:1080"}}},
        "some addresses": {"network": {"deny_out": ["192.0.2.0/24"]}},
        "nothing can be added": {"network": {"allow_out": ["api.example.com"]}},
        "without its memory": {"lifecycle": {"on_timeout": {"action": "pause", "mode": "filesystem"}}},
        "paused sandboxes": {"lifecycle": {"paused_retention": 3600}},
        "has base, secret, small": {"template": "nothing"},
        "removed before it is paused": {"timeout": 10**9, "lifecycle": {"on_timeout": "pause"}},
        "one second": {"timeout": -1},
        "limit of 256 entries": {"metadata": {str(n): "" for n in range(300)}},
    }.items():
        with raises(e2b.SandboxException, text):
            Sandbox.create(**options)
    for text, call in {
        "metrics": box.get_metrics,
        "forks": box.fork,
        "snapshots": box.create_snapshot,
        "memory": lambda: box.pause(mode="filesystem"),
        "requireHealthyGuest": lambda: box.pause(strict=True),
        "metadata on files": lambda: box.files.write("a", "b", metadata={"c": "d"}),
    }.items():
        with raises(e2b.SandboxException, text):
            call()
    with raises(e2b.BuildException, "building"):
        e2b.Template.build(e2b.Template().from_image("debian"), "mine")
    with raises(e2b.VolumeException, "volumes"):
        e2b.Volume.create("data")
    assert e2b.Template.exists("small") and not e2b.Template.exists("nothing")
    assert Sandbox.list_snapshots().next_items() == [] and not Sandbox.delete_snapshot("nothing")
    assert "signed URLs" in subprocess.check_output(["curl", "-sS", box.download_url("a")], text=True)


async def asynchronously(id):
    box, events = await AsyncSandbox.connect(id), asyncio.Queue()
    watch = await box.files.watch_dir("/tmp", events.put_nowait)
    await box.files.write("/tmp/async", "text")
    while (await asyncio.wait_for(events.get(), 60)).name != "async":
        pass
    await watch.stop()
    results = await asyncio.gather(*(box.commands.run(f"cat /tmp/async; echo {n}") for n in range(8)))
    assert [r.stdout for r in results] == [f"text{n}\n" for n in range(8)]


METADATA = {"job": "a b&c=d%é+", "any key!": ""}
with Sandbox.create(envs={"GREETING": "héllo"}, metadata=METADATA, timeout=600) as sandbox:
    for part in [sandboxes, pausing, commands, terminals, files, policy, narrowing, ports, strangers, unsupported]:
        part(sandbox)
    asyncio.run(asynchronously(sandbox.sandbox_id))
assert Sandbox.list().next_items() == []
print("all done in", sandbox.sandbox_id)
