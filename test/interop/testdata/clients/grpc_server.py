"""A gRPC server whose messages are bytes. It repeats the real key where it can."""
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc

address, cert, private_key, key = sys.argv[1:]


def begin(context):
    if dict(context.invocation_metadata()).get("authorization") != "Bearer " + key:
        context.abort(grpc.StatusCode.UNAUTHENTICATED, "no key")
    context.set_trailing_metadata([("x-key", key)])


def unary(message, context):
    begin(context)
    if message == b"fail":
        context.abort(grpc.StatusCode.NOT_FOUND, "nothing for " + key)
    if len(message) > 1000:
        context.set_compression(grpc.Compression.Gzip)
    return message + key.encode()


def chat(messages, context):
    begin(context)
    yield b"welcome"
    for message in messages:
        yield message.upper()


methods = {"Unary": grpc.unary_unary_rpc_method_handler(unary), "Chat": grpc.stream_stream_rpc_method_handler(chat)}
server = grpc.server(ThreadPoolExecutor(4), [grpc.method_handlers_generic_handler("lab.Echo", methods)])
server.add_secure_port(address, grpc.ssl_server_credentials([(Path(private_key).read_bytes(), Path(cert).read_bytes())]))
server.start()
server.wait_for_termination()
