"""The client of grpc_server.py, with its default trust."""
import os
import queue

import grpc

key = os.environ["KEY"]
options = {"metadata": [("authorization", "Bearer " + key)], "timeout": 60}
channel = grpc.secure_channel("grpc.example.com", grpc.ssl_channel_credentials())
unary = channel.unary_unary("/lab.Echo/Unary")

reply, call = unary.with_call(b"hello ", **options)
assert reply == b"hello " + key.encode(), reply
assert dict(call.trailing_metadata())["x-key"] == key
print("unary ok")

# The server speaks first, and each message waits for the answer to the one
# before. Some end in what could be the start of a secret.
outgoing = queue.Queue()
call = channel.stream_stream("/lab.Echo/Chat")(iter(outgoing.get, None), **options)
assert next(call) == b"welcome"
for message in b"one", b"", b"ghp_abc", b"AKIA", b"large " * 300_000:
    outgoing.put(message)
    assert next(call) == message.upper()
outgoing.put(None)
assert list(call) == [] and call.code() == grpc.StatusCode.OK
assert dict(call.trailing_metadata())["x-key"] == key
print("both ways ok")

text = b"compress this " * 1000
assert unary(text, compression=grpc.Compression.Gzip, **options) == text + key.encode()
print("compressed ok")

try:
    unary(b"fail", **options)
except grpc.RpcError as error:
    assert (error.code(), error.details()) == (grpc.StatusCode.NOT_FOUND, "nothing for " + key), error
    print("status ok")
