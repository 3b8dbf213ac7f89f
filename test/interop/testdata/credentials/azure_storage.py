"""Takes the Azure SDK through blobs, a queue and a table."""

import os

from azure.core.credentials import AzureNamedKeyCredential
from azure.data.tables import TableServiceClient
from azure.storage.blob import BlobServiceClient
from azure.storage.queue import QueueServiceClient

account = os.environ["AZURE_STORAGE_ACCOUNT"]
key = AzureNamedKeyCredential(account, os.environ["AZURE_STORAGE_KEY"])
name = "n" + os.urandom(4).hex()


def url(port: int) -> str:
    return f"https://storage.example.com:{port}/{account}"


container = BlobServiceClient(url(10000), key, retry_total=0, max_single_put_size=1 << 20).create_container(name)
body = os.urandom(3 << 20)
container.upload_blob("a folder/blöb", body, metadata={"a_b": "1", "a1": "2", "ab": "3"})
assert container.download_blob("a folder/blöb").readall() == body
assert [blob.name for blob in container.list_blobs()] == ["a folder/blöb"]

queue = QueueServiceClient(url(10001), key).create_queue(name)
queue.send_message("hello")
assert queue.receive_message().content == "hello"

table = TableServiceClient(url(10002), credential=key).create_table(name)
table.create_entity({"PartitionKey": "p", "RowKey": "r", "n": 1})
assert table.get_entity("p", "r")["n"] == 1
