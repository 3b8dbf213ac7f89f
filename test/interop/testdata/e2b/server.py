"""Answers with the request's path and headers, or on a WebSocket with one short message sent back."""

import base64
import hashlib
import http.server


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        self.close_connection = True
        if not (key := self.headers["Sec-WebSocket-Key"]):
            self.wfile.write(f"HTTP/1.0 200 OK\r\n\r\n{self.path}\n{self.headers}".encode())
            return
        accept = base64.b64encode(hashlib.sha1(key.encode() + b"258EAFA5-E914-47DA-95CA-C5AB0DC85B11").digest())
        self.wfile.write(b"HTTP/1.1 101 OK\r\nConnection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Accept: %s\r\n\r\n" % accept)
        _, size, *mask = self.rfile.read(6)
        text = bytes(b ^ mask[i % 4] for i, b in enumerate(self.rfile.read(size & 127)))
        self.wfile.write(bytes([0x81, len(text)]) + text)


server = http.server.ThreadingHTTPServer(("127.0.0.1", 8000), Handler)
print("listening", flush=True)
server.serve_forever()
