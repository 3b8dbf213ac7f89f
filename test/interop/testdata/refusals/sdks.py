"""Makes one call that Weir refuses, and prints the error as the SDK has parsed it."""

import sys

BASE = "https://api.example.com"
HELLO = [{"role": "user", "content": "hello"}]


def anthropic():
    import anthropic

    try:
        anthropic.Anthropic(base_url=BASE, api_key="none").messages.create(model="m", max_tokens=1, messages=HELLO)
    except anthropic.APIStatusError as e:
        print(type(e).__name__, e.body["error"]["type"], e.body["error"]["message"])


def openai():
    import openai

    client = openai.OpenAI(base_url=BASE + "/v1", api_key="none")
    try:
        client.responses.create(model="m", input="hello")
    except openai.APIStatusError as e:
        print(type(e).__name__, e.code, e.body["message"])


def gemini():
    from google import genai

    client = genai.Client(api_key="none", http_options={"base_url": BASE})
    try:
        client.models.generate_content(model="m", contents="hello")
    except genai.errors.APIError as e:
        print(type(e).__name__, e.code, e.message)


def aws(service, operation, **arguments):
    import boto3
    import botocore.exceptions

    client = boto3.client(service, endpoint_url=BASE, region_name="us-east-1")
    try:
        getattr(client, operation)(**arguments)
    except botocore.exceptions.ClientError as e:
        print(e)


CALLS = {
    "anthropic": anthropic,
    "openai": openai,
    "gemini": gemini,
    "bedrock": lambda: aws("bedrock-runtime", "converse", modelId="m", messages=[{"role": "user", "content": [{"text": "hello"}]}]),
    "s3": lambda: aws("s3", "put_object", Bucket="reports", Key="k", Body=bytes(3_000_000)),
    "dynamodb": lambda: aws("dynamodb", "list_tables"),
    "sts": lambda: aws("sts", "get_caller_identity"),
    "ec2": lambda: aws("ec2", "describe_instances"),
    "route53": lambda: aws("route53", "list_hosted_zones"),
    "cloudwatch": lambda: aws("cloudwatch", "list_metrics"),
    "lambda": lambda: aws("lambda", "list_functions"),
}

CALLS[sys.argv[1]]()
