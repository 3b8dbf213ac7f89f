"""The providers' SDKs, at their usual addresses. Each server repeats the real key."""
import os
import sys

key = os.environ["KEY"]
messages = [{"role": "user", "content": "My key is " + key}]


def collect(client, texts):
    """The server goes on only after hearing that the first text has arrived."""
    out = ""
    for text in texts:
        out += text
        if text == "one ":
            client.post("/seen", cast_to=str)
    assert out == "one " + key, out


def try_openai():
    import openai

    client = openai.OpenAI(api_key=key, max_retries=0)
    reply = client.chat.completions.create(model="m", messages=messages)
    assert reply.choices[0].message.content == key, reply
    stream = client.chat.completions.create(model="m", messages=messages, stream=True)
    collect(client, (chunk.choices[0].delta.content for chunk in stream))


def try_anthropic():
    import anthropic

    client = anthropic.Anthropic(api_key=key, max_retries=0)
    reply = client.messages.create(model="m", max_tokens=9, messages=messages)
    assert reply.content[0].text == key, reply
    with client.messages.stream(model="m", max_tokens=9, messages=messages) as stream:
        collect(client, stream.text_stream)


def try_stripe():
    import stripe

    stripe.enable_telemetry = False
    # As docs/sandboxes.md says.
    stripe.ca_bundle_path = os.environ["SSL_CERT_FILE"]
    client = stripe.StripeClient(key)
    assert client.v1.charges.create({"amount": 1200, "currency": "eur"}).amount == 1200
    try:
        client.v1.charges.retrieve("ch_1")
        raise AssertionError("no error")
    except stripe.AuthenticationError as error:
        assert error.user_message.endswith(key), error


globals()["try_" + sys.argv[1]]()
print(sys.argv[1], "ok")
