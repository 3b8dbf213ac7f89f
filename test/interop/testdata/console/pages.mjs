// Finding out what happened: the search, a sandbox's page, a refusal's explanation and the rules.

import assert from "node:assert/strict";
import { mkdtemp, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { test } from "node:test";
import { assertInSight, held, look, open, press, sandbox, stripe, weir, world } from "./world.mjs";

const go = (page, place) => page.goto(`${world.url}console/#${place}`);

test("the search reaches the whole log, and a link opens its flow", async (t) => {
  const [, run] = await sandbox(t, "--policy", "odd");
  await run('curl -s https://git.example.com/needle; curl -s "https://git.example.com/hay/[1-2100]" >/dev/null');
  const { page } = await open(t, world.viewer);
  await page.getByRole("link", { name: "Flows" }).click();
  const rows = page.locator("#flow-rows tr");
  await rows.getByText("/hay/2100").waitFor();
  await press(page, "Earlier");
  await rows.getByText("/hay/1900").waitFor();
  await page.getByLabel("Search the flows").fill("git.example.com/needle");
  await rows
    .filter({ hasText: "/needle" })
    .getByText(/^\d{4}-\d\d-\d\d$/)
    .waitFor();
  assert.equal(await rows.count(), 1);
  await rows.click();
  const link = await page.getByRole("link", { name: "Link to this flow" }).getAttribute("href");
  await page.keyboard.press("Escape");
  await page.getByLabel("Search the flows").fill("no-such-thing");
  await page.getByText("No flow in the log matches").waitFor();
  await go(page, link.slice(1));
  await page.reload();
  await page.getByRole("dialog", { name: "GET git.example.com/needle" }).waitFor();
});

test("an answered request is no longer under Held", async (t) => {
  const { page } = await open(t, world.admin);
  await go(page, "flows?verdict=hold");
  const reply = stripe("/v1/holds", "-d", "amount=60005");
  await page.locator("#flow-rows tr", { hasText: "/v1/holds" }).waitFor();
  await press(await held(page, "60005"), "Deny");
  await reply;
  await page.getByText("No flow in the log matches").waitFor();
});

test("one refused curl counts once, is explained, and can be allowed for a while", async (t) => {
  const [id, run] = await sandbox(t, "--policy", "odd");
  const { page } = await open(t, world.admin);
  await page.getByLabel("Time shown").selectOption("1 hour");
  const curl = (url) => run('curl -s "$1"', url);
  const refused = async (url) => {
    assert.match(await curl(url), /no_rule/);
    await page.locator("#refusals").getByText(url.slice("https://".length)).waitFor();
    return Number(await page.locator("#totals div", { hasText: "Refused" }).locator("b").textContent());
  };
  const before = await refused("https://first.example.com/a");
  assert.equal(await refused("https://docs.example.com/guide"), before + 1);

  await page.locator("#refusals").getByText("docs.example.com/guide").click();
  await page.getByRole("button", { name: "Allow for 15 minutes" }).waitFor();
  await look(page, "explanation");
  await press(page, "Allow for 15 minutes");
  await page.getByText(`${id} may reach GET docs.example.com/guide`).waitFor();
  assert.equal(await curl("https://docs.example.com/guide"), "ok\n");
  assert.match(await curl("https://docs.example.com/other"), /no_rule/);

  await page.setViewportSize({ width: 390, height: 900 });
  await go(page, "flows?verdict=deny");
  await assertInSight(page.locator("#flow-rows code", { hasText: "no_rule" }).first());
  await look(page, "phone-flows");
  await go(page, `sandbox?id=${id}`);
  await page
    .getByRole("region", { name: "Grants" })
    .getByText(/^1[45]m/)
    .waitFor();
  await look(page, "phone-sandbox");
  await page.getByRole("button", { name: "End grant" }).click();
  await press(page.getByRole("dialog"), "End");
  await page.getByText("Ended the grant").waitFor();
  assert.match(await curl("https://docs.example.com/guide"), /no_rule/);
});

test("a sandbox's page says what it did, also after its removal", async (t) => {
  const folder = await mkdtemp(`${tmpdir()}/project`);
  t.after(() => rm(folder, { recursive: true }));
  await writeFile(`${folder}/notes`, "old\n");
  const [id, run] = await sandbox(t, "--policy", "billing", "--workspace", folder);
  await run(`echo '<b>new</b>' >notes; curl -s -u "$STRIPE_KEY:" -d amount=1250 https://api.stripe.com/v1/charges
    curl -s -d amount=1 https://api.stripe.com/v1/refunds`);
  const { page } = await open(t, world.admin);
  await page.getByRole("link", { name: "Sandboxes" }).click();
  await page.getByRole("link", { name: id }).click();
  const answers = async () => {
    const expected = {
      Summary: /by root/,
      Refusals: /refunds.*curl.*no-refunds/,
      Spent: /spend1,250/,
      "Where its keys went": /stripeapi.stripe.com1/,
    };
    for (const [name, hasText] of Object.entries(expected))
      await page.getByRole("region", { name, exact: true }).filter({ hasText }).waitFor();
  };
  await answers();
  await page.getByRole("region", { name: "Commands" }).getByText("exit 0").waitFor();
  await look(page, "sandbox");
  await press(page, "Workspace changes");
  await page.getByRole("dialog").getByText("+<b>new</b>").waitFor();
  await look(page, "diff");
  await page.keyboard.press("Escape");

  await press(page, `Cut off ${id}`);
  await press(page.getByRole("dialog"), "Cut off");
  await page.getByRole("button", { name: `Reconnect ${id}` }).waitFor();
  assert.match(await run("curl -s https://api.stripe.com/ || echo cut_off"), /cut_off/);
  await press(page, `Remove ${id}`);
  await press(page.getByRole("dialog"), "Remove");
  await page.getByText(`Removed ${id}`).waitFor();
  assert.ok(!(await weir("ls")).includes(id));
  await page.reload();
  await page.getByRole("region", { name: "Summary" }).getByText("it was removed").waitFor();
  await answers();
});

test("the rules have their hits and their ends", async (t) => {
  const { page } = await open(t, world.viewer);
  await page.getByRole("link", { name: "Rules" }).click();
  await page.locator("tr", { hasText: "allow migration" }).getByText("Expired").waitFor();
  assert.match(await page.locator("tr", { hasText: "allow forge" }).textContent(), /platform.*2,\d\d\d.*2999/);
  await look(page, "rules");
});

test("a developer sees only their own", async (t) => {
  const { page } = await open(t, world.developer);
  const made = await page.request.post(`${world.url}v1/sandboxes`, {
    headers: { Authorization: `Bearer ${world.developer}` },
    data: { policy: "billing" },
  });
  const { id } = await made.json();
  t.after(() => weir("rm", id));
  await weir("exec", id, "--", "curl", "-s", "https://api.stripe.com/v1/mine");
  for (const [place, own] of [
    ["sandboxes", id],
    ["flows?kind=all", "/v1/mine"],
    [`sandbox?id=${id}`, "by token:ann"],
    ["rules", "allow stripe"],
  ]) {
    await go(page, place);
    await page.locator(".view:visible", { hasText: own }).waitFor();
    assert.doesNotMatch(await page.content(), new RegExp(`${world.billing}|${world.coding}|allow forge`));
  }
  await go(page, `sandbox?id=${world.billing}`);
  await page.reload();
  await page.getByText("This cannot be read").waitFor();
});
