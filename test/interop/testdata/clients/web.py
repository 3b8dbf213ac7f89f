"""Python's HTTP clients, each with its default trust."""
import os
import ssl
import sys
import urllib.request

import httpx
import requests

assert sys.version_info >= (3, 13), sys.version
assert ssl.create_default_context().verify_flags & ssl.VERIFY_X509_STRICT

url = "https://api.example.com/"
headers = {"Authorization": "Bearer " + os.environ["KEY"]}


def check(name, text, size):
    assert text == f"got {size} bytes, {headers['Authorization']}\n", text
    print(name, "ok")


def pieces():
    return (b"x" * 1000 for _ in range(2000))


check("urllib", urllib.request.urlopen(urllib.request.Request(url, headers=headers)).read().decode(), 0)
check("requests", requests.post(url, headers=headers, data=pieces()).text, 2_000_000)
for http2 in False, True:
    with httpx.Client(http2=http2, headers=headers, timeout=60) as client:
        reply = client.post(url, content=pieces())
        check("httpx " + reply.http_version, reply.text, 2_000_000)
