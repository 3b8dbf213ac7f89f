// Uses the console as its operators do. console_test.go starts this beside a daemon.

import assert from "node:assert/strict";
import { test } from "node:test";
import { charge, inGuest, look, open, press, signIn, stripe, weir, world } from "./world.mjs";

test("it needs a token, and ends with it", async (t) => {
  const { page } = await open(t, "weir_wrong");
  await page.getByText("the token is unknown").waitFor();
  await look(page, "sign-in");
  await signIn(page, await weir("token", "add", "brief", "--role", "viewer"));
  await page.getByText("2 running").waitFor();
  await weir("token", "rm", "brief");
  await page.getByText("Signed out").waitFor();
  assert.ok(!(await page.content()).includes(world.billing));
});

test("an admin sees the traffic, and approves a held request", async (t) => {
  const { page } = await open(t, world.admin);
  await page.getByLabel("Time shown").selectOption("5 minutes");
  await page.getByRole("img", { name: /Allowed [1-9].*Refused [1-9]/ }).waitFor();
  await page.getByRole("meter", { name: "spend" }).waitFor();
  const reply = charge(72500, "&customer=cus_Nf8x2Lq&description=Annual+plan");
  await page.locator("article", { hasText: "amount=72500" }).locator(".approve[aria-disabled=false]").waitFor();
  assert.equal(await page.title(), "(1) Weir");
  await look(page, "overview");
  await page.setViewportSize({ width: 390, height: 1400 });
  await look(page, "phone");
  await press(page, "Approve");
  assert.equal(await reply, "ok\n");
  await page.getByText("Nothing is waiting").waitFor();
});

test("flows arrive live, with the reason, and yield to the keyboard", async (t) => {
  const { page } = await open(t, world.viewer);
  await page.getByText("2 running").waitFor();
  await page.keyboard.press("2");
  const rows = page.locator("#flow-rows tr");
  await rows.first().waitFor();
  await stripe("/v1/customers/live");
  await stripe("/v1/refunds", "-X", "DELETE");
  await rows.filter({ hasText: "DELETE" }).getByText("rule: no-refunds").waitFor();
  await look(page, "flows");

  await page.getByLabel("Verdict").selectOption("Refused");
  await rows.filter({ hasText: "/customers/live" }).waitFor({ state: "detached" });
  await page.getByLabel("Verdict").blur();
  await page.keyboard.press("/");
  await page.keyboard.type("refunds");
  await page.waitForURL(/text=refunds/);
  await rows.filter({ hasNotText: "refunds" }).first().waitFor({ state: "detached" });
  await rows.nth(1).waitFor();
  await rows.first().getByRole("button").focus();
  await page.keyboard.press("ArrowDown");
  await page.keyboard.press("Enter");
  await page
    .getByRole("dialog", { name: "Refused: POST api.stripe.com/v1/refunds" })
    .getByText("deny no-refunds")
    .waitFor();
  await look(page, "flow");
});

test("a guest's text stays text", async (t) => {
  const markup = "</pre><img/src=/planted/onerror=document.title='ran'><script>document.title='ran'</script>";
  const { page, faults } = await open(t, world.admin);
  const reply = stripe(
    `/v1/charges?${markup}`,
    ...["-H", `X-Note: ${markup}`, "-d", `amount=50001&currency=usd&note=${markup}\u202egnp.exe${"W".repeat(500)}`],
  );
  await inGuest("true", markup);
  await stripe(`/${markup}`);

  const card = page.locator("article");
  await card.getByText("Headers").click();
  assert.equal(await card.locator("pre", { hasText: markup }).count(), 3);
  assert.doesNotMatch(await card.textContent(), /\u202e/);
  assert.match(await card.textContent(), /202e/i);
  await page.goto(`${world.url}console/#flows?kind=all`);
  await page.locator("#flow-rows tr", { hasText: "GET api.stripe.com/</pre>" }).waitFor();
  await page
    .locator("#flow-rows tr", { hasText: `true ${markup}` })
    .first()
    .waitFor();
  await look(page, "hostile");
  await page
    .locator("#flow-rows tr", { hasText: `true ${markup}` })
    .first()
    .click();
  await page.getByRole("dialog").getByText(markup).first().waitFor();
  assert.equal(await page.locator("main :is(img, script), dialog :is(img, script)").count(), 0);
  assert.equal(await page.title(), "(1) Weir");
  await page.keyboard.press("Escape");
  await press(card, "Deny");
  assert.match(await reply, /approval_denied/);
  assert.deepEqual(faults, []);

  // The second line of defence, and its control: the same statement on a page without the policy.
  const plant = (text) => {
    document.body.innerHTML = text;
    return document.querySelectorAll("b").length;
  };
  await assert.rejects(page.evaluate(plant, "<b></b>"), /TrustedHTML/);
  const blank = await page.context().newPage();
  assert.equal(await blank.evaluate(plant, "<b></b>"), 1);
  faults.length = 0;
});

test("an admin revokes and restores a credential", async (t) => {
  const { page } = await open(t, world.admin);
  await page.getByRole("link", { name: "Sandboxes" }).click();
  for (const answer of ["Revoke", "Revoke in every sandbox"]) {
    await press(page, `Revoke stripe in ${world.billing}`);
    await page.keyboard.press("Enter"); // Cancel has the focus
    assert.equal(await stripe("/v1/balance"), "ok\n");

    await press(page, `Revoke stripe in ${world.billing}`);
    if (answer === "Revoke") await look(page, "revoke");
    await press(page.getByRole("dialog"), answer);
    await page.getByText("Revoked", { exact: true }).waitFor();
    assert.match(await stripe("/v1/balance"), /"revoked"/);
    if (answer === "Revoke") await look(page, "sandboxes");
    await press(page, `Restore stripe in ${world.billing}`);
    await press(page.getByRole("dialog"), "Restore");
    await page.getByText("Revoked", { exact: true }).waitFor({ state: "detached" });
  }

  // Restoring it in each sandbox has left it revoked for new ones.
  const startsRevoked = async () => {
    const id = (await weir("create", "--policy", "billing")).trim();
    const [{ revoked = false }] = JSON.parse(await weir("show", id, "--json")).credentials;
    await weir("rm", id);
    return revoked;
  };
  assert.equal(await startsRevoked(), true);
  await page.getByText("new sandboxes start without it").waitFor();
  await look(page, "revoked");
  await press(page, "Restore stripe everywhere");
  await press(page.getByRole("dialog"), "Restore in every sandbox");
  await page.getByText("new sandboxes start without it").waitFor({ state: "detached" });
  assert.equal(await startsRevoked(), false);
});

test("a viewer only looks, and an approver only answers", async (t) => {
  const [{ page: viewer }, { page: approver }] = [await open(t, world.viewer), await open(t, world.approver)];
  const replies = [charge(50002)];
  await viewer.getByText("amount=50002").waitFor();
  await viewer.getByRole("link", { name: "Sandboxes" }).click();
  await viewer.getByRole("link", { name: world.billing }).waitFor();
  assert.deepEqual(await viewer.getByRole("button").allTextContents(), ["Sign out"]);

  replies.push(charge(50003));
  await approver.locator(".approve[aria-disabled=false]").nth(1).waitFor();
  assert.equal(await approver.getByRole("link").count(), 0);
  await look(approver, "approver");
  // The second request slides under the pointer. A click in that very moment must not approve it.
  const slid = approver.evaluate(
    () =>
      new Promise((resolve) => {
        const cards = document.getElementById("held-cards");
        new MutationObserver(() => resolve(cards.querySelector(".approve")?.click())).observe(cards, {
          childList: true,
        });
      }),
  );
  await press(approver.locator("article").first(), "Approve");
  await slid;
  await press(approver, "Deny");
  assert.equal(await replies[0], "ok\n");
  assert.match(await replies[1], /approval_denied/);
});
