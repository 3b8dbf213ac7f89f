"""Drives a sandbox over TLS, with a generated client and the description's own account of exec."""

import base64
import io
import json
import os
import socket
import ssl
import struct
from typing import Any

from weir import AuthenticatedClient
from weir.api.commands import command, run
from weir.api.files import list_files, read_file, remove_file, stat_file, write_file
from weir.api.sandboxes import create, remove, sandboxes
from weir.models import Error, FileType, RunRequest, SandboxSpec
from weir.types import File

HOST, PORT, TOKEN = "127.0.0.1", 8443, os.environ["WEIR_TOKEN"]
tls = ssl.create_default_context(cafile=os.environ["WEIR_API_CA"])
client = AuthenticatedClient(f"https://{HOST}:{PORT}", TOKEN, verify_ssl=tls)

box = create.sync(client=client, body=SandboxSpec(ttl="5m"), idempotency_key="one")
assert create.sync(client=client, body=SandboxSpec(ttl="5m"), idempotency_key="one").id == box.id
assert [s.id for s in sandboxes.sync(client=client)] == [box.id]

content = bytes(range(256)) * 1000
written = write_file.sync(box.id, client=client, path="data/all", body=File(payload=io.BytesIO(content)))
assert (written.size, written.type_) == (len(content), FileType.FILE), written
assert read_file.sync(box.id, client=client, path="data/all").payload.read() == content
assert [e.name for e in list_files.sync(box.id, client=client, path="~/data", depth=2).entries] == ["all"]

result = run.sync(box.id, client=client, body=RunRequest(args=["sh", "-c", "wc -c <data/all; cat >&2; exit 4"], input_="größe"))
assert (result.stdout, result.stderr, result.exit_code) == ("256000\n", "größe", 4), result
assert command.sync(box.id, result.command, client=client).exit_.code == 4

assert remove_file.sync_detailed(box.id, client=client, path="data", recursive=True).status_code == 204
missing = stat_file.sync(box.id, client=client, path="data")
assert isinstance(missing, Error) and (missing.status, missing.code) == (404, "ENOENT"), missing


def exec_cat(text: bytes) -> tuple[bytes, Any]:
    with open("weir.json", encoding="utf-8") as description:
        operation = json.load(description)["paths"]["/v1/sandboxes/{id}/exec"]["post"]
    kinds = {frame["name"]: frame["kind"] for frame in operation["responses"]["101"]["x-frames"]}
    headers = "".join(f"{p['name']}: {p['schema']['enum'][0]}\r\n" for p in operation["parameters"] if p["in"] == "header")
    body = json.dumps({"args": [base64.b64encode(b"cat").decode()]})
    stream = tls.wrap_socket(socket.create_connection((HOST, PORT)), server_hostname=HOST).makefile("rwb")
    stream.write(f"POST /v1/sandboxes/{box.id}/exec HTTP/1.1\r\nHost: weir\r\nAuthorization: Bearer {TOKEN}\r\n".encode())
    stream.write(f"{headers}Content-Length: {len(body)}\r\n\r\n{body}".encode())
    stream.flush()
    assert b" 101 " in stream.readline()
    while stream.readline().strip():
        pass
    for data in text, b"":
        stream.write(struct.pack(">BI", kinds["stdin"], len(data)) + data)
    stream.flush()
    output = b""
    while True:
        kind, length = struct.unpack(">BI", stream.read(5))
        payload = stream.read(length)
        if kind == kinds["stdout"]:
            output += payload
        elif kind == kinds["exit"]:
            return output, json.loads(payload)["code"]


assert exec_cat(b"framed") == (b"framed", 0)
assert remove.sync_detailed(box.id, client=client).status_code == 204
print("all passed")
