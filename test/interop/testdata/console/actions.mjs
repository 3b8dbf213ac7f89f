// What is pressed is what happens, and what the console says of it is true.

import assert from "node:assert/strict";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { assertInSight, held, look, middle, open, press, sandbox, stripe, weir, world } from "./world.mjs";

const hold = (amount) => stripe("/v1/holds", "-d", `amount=${amount}`);

test("a double click answers one request", async (t) => {
  const { page } = await open(t, world.admin);
  const first = hold(60001);
  await held(page, "60001");
  const second = hold(60002);
  await held(page, "60002");
  const spot = await middle(page.getByRole("button", { name: "Deny" }).first());
  await page.mouse.click(...spot);
  await page.locator("article", { hasText: "60001" }).waitFor({ state: "detached" });
  await page.mouse.click(...spot);
  assert.match(await first, /approval_denied/);
  await held(page, "60002");

  // The control: that spot is the second request's button now.
  await page.mouse.click(...spot);
  assert.match(await second, /approval_denied/);
});

test("the outcome is unknown while the daemon stalls, and is then settled", async (t) => {
  const { page } = await open(t, world.admin);
  const reply = hold(60003);
  const card = await held(page, "60003");
  const spot = await middle(card.getByRole("button", { name: "Approve" }));
  process.kill(Number(world.daemon), "SIGSTOP");
  try {
    await page.mouse.click(...spot);
    await sleep(16_500);
    assert.match(await page.locator("#notices").textContent(), /^Approving .* outcome is unknown\.$/);
  } finally {
    process.kill(Number(world.daemon), "SIGCONT");
  }
  await page.getByText("Approved the request").waitFor();
  assert.equal(await reply, "ok\n");
});

test("a lost answer is told from a lost question", async (t) => {
  const { page } = await open(t, world.admin);
  const reply = hold(60004);
  await page.route("**/approve", (route) => route.abort(), { times: 1 });
  await press(await held(page, "60004"), "Approve");
  await page.getByText("failed: it did not take effect").waitFor();

  await page.route("**/approve", (route) => route.fetch().then(() => route.abort()), { times: 1 });
  await press(await held(page, "60004"), "Approve");
  await page.getByText("Approved the request").waitFor();
  assert.equal(await reply, "ok\n");
});

test("no click is lost while a budget is spent", async (t) => {
  const [id, run] = await sandbox(t, "--policy", "odd");
  const { page } = await open(t, world.admin);
  await page.getByRole("link", { name: "Sandboxes" }).click();
  const row = page.locator("tr", { hasText: id });
  await page.mouse.move(...(await middle(row.getByRole("button"))));
  await page.mouse.down();
  await run('curl -s "https://git.example.com/calls/[1-29]"; curl -s -d amount=0.004 https://git.example.com/cents');
  await row.getByText("0.004 of 0.05").waitFor();
  await page.mouse.up();
  await press(page.getByRole("dialog"), "Revoke");

  await assertInSight(row.getByText("Revoked", { exact: true }));
  assert.equal(await row.getByRole("meter", { name: "calls" }).getAttribute("aria-valuenow"), "29");
  await row.getByText(/B of 10 MiB/).waitFor();
  await run("curl -s -d amount=0.042 https://git.example.com/cents");
  await row.getByText("0.046 of 0.05").waitFor();
  assert.match(await weir("show", id), /B of 10 MiB/);
});

test("an approver sees first what the rule saw, and whose request it is", async (t) => {
  const [id, run] = await sandbox(t, "--policy", "odd", "--name", "nightly");
  const { page } = await open(t, world.approver);
  await page.setViewportSize({ width: 390, height: 664 });
  const deletion = `${"1".repeat(40)} ${"0".repeat(40)} refs/heads/main`;
  const push = run(
    `printf '%04x%s\\0report-status0000' $((\${#1} + 18)) "$1" | curl -s --data-binary @- \\
      -H 'Content-Type: application/x-git-receive-pack-request' https://git.example.com/app.git/git-receive-pack`,
    deletion,
  );
  let card = await held(page, "https://git.example.com");
  for (const text of ["Deletes refs/heads/main", `nightly (${id})`, "root"]) await assertInSight(card.getByText(text));
  assert.equal(await card.getByText("not encrypted").count(), 0);
  await press(card, "Deny");
  await push;

  const body = `{"note": "amount: 1",${"\n".repeat(300)}"amount": 9000, "pad": [${"0,\n".repeat(99)}0]}`;
  const payment = run(`curl -s -H 'Content-Type: application/json' -d "$1" http://git.example.com/pay`, body);
  card = await held(page, "http://git.example.com");
  await assertInSight(card.getByRole("listitem").filter({ hasText: "request.json.amount 9000" }));
  await assertInSight(card.getByText("not encrypted"));
  await assertInSight(card.getByRole("button", { name: "Approve" }));
  assert.match(await card.textContent(), /\[299 blank lines\]\n"amount"/);
  await look(page, "phone-approver");
  await press(card, "Approve");
  assert.equal(await payment, "ok\n");
});

test("a daemon that is not ready costs no token, and nothing is claimed before it answers", async (t) => {
  const { page } = await open(t, world.viewer);
  await page.getByRole("link", { name: "Sandboxes" }).click();
  await page.route("**/whoami", (route) => route.fulfill({ status: 503 }), { times: 1 });
  let release;
  const released = new Promise((resolve) => (release = resolve));
  await page.route("**/v1/sandboxes", (route) => released.then(() => route.continue()), { times: 1 });
  await page.reload();
  await page.getByText("Trying again").waitFor();
  await page.locator("#sandbox-note", { hasText: "Loading" }).waitFor();
  release();
  await page.getByRole("link", { name: world.billing }).waitFor();
});
