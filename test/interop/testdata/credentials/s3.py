"""Takes boto3 through a bucket, with the key that the sandbox was given."""

import os
import sys
import urllib.request

import boto3
from botocore.config import Config

endpoint, version = sys.argv[1:]
s3 = boto3.client("s3", endpoint_url=endpoint, config=Config(signature_version=version, retries={"max_attempts": 0}))
key, body = "boto/a key+with (odd) cháracters", os.urandom(200_000)
s3.put_object(Bucket="reports", Key=key, Body=body)
assert s3.get_object(Bucket="reports", Key=key)["Body"].read() == body

s3.upload_file("large", "reports", "boto/large")
s3.download_file("reports", "boto/large", "back")
assert open("back", "rb").read() == open("large", "rb").read()

url = s3.generate_presigned_url("get_object", Params={"Bucket": "reports", "Key": key})
assert urllib.request.urlopen(url).read() == body
