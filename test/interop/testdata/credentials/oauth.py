"""Gets tokens with Authlib, by both grants, and uses each."""

import os

from authlib.integrations.requests_client import OAuth2Session

env = os.environ
machine = OAuth2Session(env["OAUTH_CLIENT_ID"], env["OAUTH_CLIENT_SECRET"])
print(machine.fetch_token(env["OAUTH_TOKEN_URL"], grant_type="client_credentials")["access_token"])
print(machine.get("https://login.example.com/resource").text)

person = OAuth2Session(env["ME_OAUTH_CLIENT_ID"], env["ME_OAUTH_CLIENT_SECRET"], token_endpoint_auth_method="client_secret_post")
for _ in range(3):  # the provider takes each refresh token only once
    print(person.refresh_token(env["ME_OAUTH_TOKEN_URL"], env["ME_OAUTH_REFRESH_TOKEN"])["access_token"])
    print(person.get("https://login.example.com/me").text)
