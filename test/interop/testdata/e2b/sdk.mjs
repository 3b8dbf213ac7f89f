// Takes E2B's JavaScript SDK through all that docs/e2b.md says of it, on a driver that cannot save a sandbox.
import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import * as e2b from "e2b";
import { WebSocket } from "undici";

const { Sandbox } = e2b;
const other = { apiKey: process.env.OTHER_KEY };
const metadata = { job: "a b&c=d%é+" };
const box = await Sandbox.create({ envs: { GREETING: "héllo" }, metadata, timeoutMs: 600_000 });
const id = box.sandboxId;

const out = async (command, options, where = box) => (await where.commands.run(command, options)).stdout;
const curl = (words, where) => out(`curl -sS --max-time 60 ${words}`, {}, where);
const left = async () => ((await box.getInfo()).endAt - Date.now()) / 1000;
const ids = async (options) => (await Sandbox.list(options).nextItems()).map((s) => s.sandboxId);
const raises = (promise, kind, text = "") =>
  assert.rejects(promise, (e) => {
    assert(e instanceof kind && e.message.includes(text), e);
    return true;
  });
async function until(done) {
  for (let tries = 0; !(await done()); tries++) {
    assert(tries < 3000, "it never happened");
    await sleep(20);
  }
}

// Sandboxes
const info = await box.getInfo();
assert.deepEqual([info.templateId, info.state, info.metadata], ["base", "running", metadata]);
await box.setTimeout(100_000);
assert((await left()) <= 100);
assert.equal(await out("echo $GREETING", {}, await Sandbox.connect(id, { timeoutMs: 900_000 })), "héllo\n");
assert((await left()) > 800);
assert.deepEqual(await ids({ query: { metadata, state: ["running", "paused"] } }), [id]);
assert.deepEqual(await ids({ query: { metadata: { job: "another" } } }), []);
assert((await box.pause()) && !(await box.pause()) && !(await box.isRunning()));
await raises(box.commands.run("true"), e2b.TimeoutError, "paused");
await box.connect();

// Commands
assert.equal(await out("echo $A $PWD; id -un", { envs: { A: "b c" }, cwd: "/tmp", user: "root" }), "b c /tmp\nroot\n");
assert.equal((await out("head -c 5000000 /dev/zero")).length, 5_000_000);
await assert.rejects(box.commands.run("echo a; echo b >&2; exit 3"), (e) => e instanceof e2b.CommandExitError && e.exitCode === 3 && e.stderr === "b\n");
await raises(box.commands.run("sleep 600", { timeoutMs: 300 }), e2b.TimeoutError);
await until(async () => (await box.commands.list()).length === 0);
let streamed = "";
const first = await box.commands.run("echo ready; cat", { background: true, stdin: true, onStdout: (text) => (streamed += text) });
await until(() => streamed === "ready\n");
await first.disconnect();
assert.deepEqual((await box.commands.list()).map((c) => [c.pid, c.args.at(-1)]), [[first.pid, "echo ready; cat"]]);
const again = await box.commands.connect(first.pid);
await box.commands.sendStdin(first.pid, "more");
await box.commands.closeStdin(first.pid);
assert.equal((await again.wait()).stdout, "more");
const doomed = await box.commands.run("sleep 600", { background: true });
assert(await doomed.kill());
await raises(doomed.wait(), e2b.CommandExitError);
assert(!(await doomed.kill()));

let screen = "";
const shell = await box.pty.create({ rows: 10, cols: 50, onData: (data) => (screen += Buffer.from(data)) });
await box.pty.resize(shell.pid, { rows: 30, cols: 100 });
await box.pty.sendInput(shell.pid, Buffer.from("stty size; exit\n"));
await shell.wait();
assert.match(screen, /30 100/);

// Files
const f = box.files;
const data = randomBytes(3_000_000);
assert.equal((await f.write("d/e/text", "é\n")).path, "/home/agent/d/e/text");
assert.equal(await f.read("d/e/text"), "é\n");
for (const options of [{}, { gzip: true }]) {
  await f.write("d/empty", "");
  await f.write("d/big", new Blob([data]), options);
  assert(data.equals(await f.read("d/big", { format: "bytes" })));
}
assert.equal(await f.read("d/empty"), "");
await f.write([{ path: 'd/one "é"', data: "1" }, { path: "d/two", data: "2" }]);
assert.deepEqual((await f.list("d")).map((e) => `${e.name} ${e.type}`), ["big file", "e dir", "empty file", 'one "é" file', "two file"]);
const big = await f.getInfo("d/big");
assert.deepEqual([big.size, big.permissions, big.owner], [data.length, "-rw-r--r--", "agent"]);
assert((await f.makeDir("d/f/g")) && !(await f.makeDir("d/f/g")));
assert.equal((await f.rename("d/two", "d/three")).name, "three");
await raises(f.read("d/two"), e2b.FileNotFoundError);
await raises(f.list("d/two"), e2b.FileNotFoundError);
await raises(f.read("d"), e2b.InvalidArgumentError);
await raises(f.write("/etc/mine", new Blob([data])), e2b.SandboxError, "permission denied");
const events = [];
const watch = await f.watchDir("d", (e) => events.push(`${e.type} ${e.name}`), { recursive: true });
await out("touch d/e/new; rm d/big");
await until(() => events.includes("create e/new") && events.includes("remove big"));
await watch.stop();
await f.remove("d");
assert(!(await f.exists("d")));

// The policy
await curl('-f -H "Authorization: Bearer $API_KEY" https://api.example.com/keyed');
console.log(await out("env")); // the test looks for the real key in it
assert.match(await curl("https://other.example.org/"), /no_rule/);
await curl("-f https://api.example.com/held/yes");
assert.match(await curl("https://api.example.com/held/no"), /approval_denied/);
const narrow = await Sandbox.create({ network: { allowOut: ["api.example.com"], denyOut: [e2b.ALL_TRAFFIC] } });
await curl("-f https://api.example.com/", narrow);
assert.match(await curl("https://example.net/", narrow), /narrowed/);
await narrow.updateNetwork({ allowInternetAccess: false });
assert.match(await curl("https://api.example.com/", narrow), /narrowed/);
await raises(narrow.updateNetwork({}), e2b.SandboxError, "nothing widens");
await raises(Sandbox.create({ retries: 0 }), e2b.RateLimitError, "your limit");

// Ports
await f.write("server.py", readFileSync(new URL("server.py", import.meta.url), "utf8"));
await new Promise((listening) => box.commands.run("python3 server.py", { background: true, timeoutMs: 0, onStdout: listening }));
const address = `${process.env.E2B_API_URL ? "" : "s"}://${box.getHost(8000)}/`;
const token = (of) => ({ headers: { "e2b-traffic-access-token": of.trafficAccessToken } });
const statuses = await Promise.all([token(box), token(narrow), {}].map(async (o) => (await fetch(`http${address}`, o)).status));
assert.deepEqual(statuses, [200, 401, 401]);
const socket = new WebSocket(`ws${address}`, token(box));
await once(socket, "open");
socket.send("there and back");
assert.equal((await once(socket, "message"))[0].data, "there and back");
await once(new WebSocket(`ws${address}`), "error");

// Another token, and what Weir does not do
assert.deepEqual(await ids(other), []);
assert(!(await Sandbox.kill(id, other)));
await raises(Sandbox.connect(id, other), e2b.SandboxNotFoundError);
await raises(Sandbox.create({ apiKey: "weir_wrong" }), e2b.AuthenticationError);
await raises(Sandbox.create({ network: { allowPublicTraffic: true } }), e2b.SandboxError, "public traffic");
await raises(Sandbox.create("nothing"), e2b.SandboxError, "no template");
await raises(box.getMetrics(), e2b.SandboxError, "metrics");
await raises(box.fork(), e2b.SandboxError, "forks");
await raises(box.createSnapshot(), e2b.SandboxError, "snapshots");

assert((await narrow.kill()) && (await box.kill()) && !(await box.isRunning()));
await raises(box.getInfo(), e2b.SandboxNotFoundError);
await raises(f.list("/"), e2b.TimeoutError, "has ended");
console.log("all done in", id);
