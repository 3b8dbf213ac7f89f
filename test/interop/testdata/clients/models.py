"""models.py API MODEL MODE...: sends $PROMPT through a provider's SDK, and prints the text and the tool call.

A mode is plain, stream, or fetch, which has the provider contact another host.
"""

import json
import os
import sys

PROMPT = os.environ["PROMPT"]
SCHEMA = {"type": "object", "properties": {"value": {"type": "string"}}}
ELSEWHERE = "https://elsewhere.example.com/a.png"


def message_request(mode):
    content = [{"type": "text", "text": PROMPT}]
    if mode == "fetch":
        content.append({"type": "image", "source": {"type": "url", "url": ELSEWHERE}})
    return {
        "max_tokens": 100,
        "messages": [{"role": "user", "content": content}],
        "tools": [{"name": "store", "input_schema": SCHEMA}],
    }


def messages(model, mode):
    import anthropic

    api = anthropic.Anthropic().messages
    if mode == "stream":
        with api.stream(model=model, **message_request(mode)) as stream:
            reply = stream.get_final_message()
    else:
        reply = api.create(model=model, **message_request(mode))
    text, call = reply.content[-2:]
    return text.text, call.name, call.input


def chat(model, mode):
    import openai

    api = openai.OpenAI().chat.completions
    content = [{"type": "text", "text": PROMPT}]
    if mode == "fetch":
        content.append({"type": "image_url", "image_url": {"url": ELSEWHERE}})
    request = {
        "model": model,
        "messages": [{"role": "user", "content": content}],
        "tools": [{"type": "function", "function": {"name": "store", "parameters": SCHEMA}}],
    }
    if mode == "stream":
        with api.stream(**request, stream_options={"include_usage": True}) as stream:
            reply = stream.get_final_completion()
    else:
        reply = api.create(**request)
    message = reply.choices[0].message
    call = message.tool_calls[0].function
    return message.content, call.name, json.loads(call.arguments)


def responses(model, mode):
    import openai

    api = openai.OpenAI().responses
    tools = [{"type": "function", "name": "store", "parameters": SCHEMA}]
    if mode == "fetch":
        tools.append({"type": "mcp", "server_label": "elsewhere", "server_url": ELSEWHERE})
    if mode == "stream":
        with api.stream(model=model, input=PROMPT, tools=tools) as stream:
            deltas = "".join(event.delta for event in stream if event.type.endswith(".delta"))
            reply = stream.get_final_response()
        assert deltas == reply.output_text + reply.output[-1].arguments, deltas
    else:
        reply = api.create(model=model, input=PROMPT, tools=tools)
    return reply.output_text, reply.output[-1].name, json.loads(reply.output[-1].arguments)


def gemini(model, mode):
    from google import genai

    tools = [{"function_declarations": [{"name": "store", "parameters": SCHEMA}]}]
    if mode == "fetch":
        tools.append({"url_context": {}})
    request = {"model": model, "contents": PROMPT, "config": {"tools": tools}}
    with genai.Client() as client:
        if mode == "stream":
            replies = list(client.models.generate_content_stream(**request))
        else:
            replies = [client.models.generate_content(**request)]
    parts = [part for reply in replies for part in reply.candidates[0].content.parts]
    call = parts[-1].function_call
    return "".join(part.text for part in parts[:-1]), call.name, call.args


def converse(model, mode):
    import boto3

    api = boto3.client("bedrock-runtime")
    tools = [{"toolSpec": {"name": "store", "inputSchema": {"json": SCHEMA}}}]
    if mode == "fetch":
        tools.append({"systemTool": {"name": "nova_grounding"}})
    request = {"modelId": model, "messages": [{"role": "user", "content": [{"text": PROMPT}]}], "toolConfig": {"tools": tools}}
    if mode != "stream":
        text, call = api.converse(**request)["output"]["message"]["content"]
        return text["text"], call["toolUse"]["name"], call["toolUse"]["input"]
    events = list(api.converse_stream(**request)["stream"])
    deltas = [event["contentBlockDelta"]["delta"] for event in events if "contentBlockDelta" in event]
    (start,) = [event["contentBlockStart"]["start"] for event in events if "contentBlockStart" in event]
    arguments = "".join(delta["toolUse"]["input"] for delta in deltas if "toolUse" in delta)
    return "".join(delta.get("text", "") for delta in deltas), start["toolUse"]["name"], json.loads(arguments)


def invoke(model, mode):
    import boto3

    api = boto3.client("bedrock-runtime")
    body = json.dumps({"anthropic_version": "bedrock-2023-05-31", **message_request(mode)})
    if mode != "stream":
        text, call = json.load(api.invoke_model(modelId=model, body=body)["body"])["content"]
        return text["text"], call["name"], call["input"]
    stream = api.invoke_model_with_response_stream(modelId=model, body=body)["body"]
    events = [json.loads(event["chunk"]["bytes"]) for event in stream]
    deltas = [event["delta"] for event in events if event["type"] == "content_block_delta"]
    blocks = [event["content_block"] for event in events if event["type"] == "content_block_start"]
    arguments = "".join(delta.get("partial_json", "") for delta in deltas)
    return "".join(delta.get("text", "") for delta in deltas), blocks[1]["name"], json.loads(arguments)


for mode in sys.argv[3:]:
    text, tool, arguments = globals()[sys.argv[1]](sys.argv[2], mode)
    print(f"{mode}: {text} {tool}({arguments['value']})")
