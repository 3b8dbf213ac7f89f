// An OpenID provider with two clients. It prints every token that it issues.
import { readFileSync, writeFileSync } from "node:fs";
import { createServer } from "node:https";
import Provider from "oidc-provider";

const [address, cert, key, client_secret] = process.argv.slice(2);
const provider = new Provider("https://login.example.com", {
  clients: [
    { client_id: "machine", client_secret, grant_types: ["client_credentials"], response_types: [], redirect_uris: [] },
    {
      client_id: "person",
      client_secret,
      grant_types: ["authorization_code", "refresh_token"],
      redirect_uris: ["https://app.example.com/"],
      token_endpoint_auth_method: "client_secret_post",
    },
  ],
  features: { clientCredentials: { enabled: true }, devInteractions: { enabled: false } },
  rotateRefreshToken: true,
});
for (const kind of ["access_token", "refresh_token", "client_credentials"]) {
  provider.on(`${kind}.saved`, (token) => console.log("issued", token.jti));
}

const scope = "openid offline_access";
const grant = new provider.Grant({ accountId: "user-1", clientId: "person" });
grant.addOIDCScope(scope);
const client = await provider.Client.find("person");
const first = new provider.RefreshToken({ accountId: "user-1", client, grantId: await grant.save(), scope, gty: "authorization_code" });
writeFileSync("refresh", await first.save());

const serve = provider.callback();
createServer({ cert: readFileSync(cert), key: readFileSync(key) }, async (request, response) => {
  if (request.url !== "/resource") return serve(request, response);
  const token = await provider.ClientCredentials.find(request.headers.authorization.replace("Bearer ", ""));
  response.end(token ? `welcome, ${token.clientId}` : "a stranger");
}).listen(443, address);
