// The daemon and the browser that console_test.go has set up.

import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { createRequire } from "node:module";
import { after } from "node:test";
import { promisify } from "node:util";

export const world = JSON.parse(process.env.WORLD);
const require = createRequire(`${world.modules}/`);
const browser = await require("playwright-core").chromium.launch({
  executablePath: world.chromium,
  args: ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"],
});
after(() => browser.close());

export const weir = async (...args) => (await promisify(execFile)(world.weir, args)).stdout;
export const inGuest = (...command) => weir("exec", world.billing, "--", ...command);
export const stripe = (path, ...args) =>
  inGuest("sh", "-c", 'exec curl -m 40 -gsS -u "$STRIPE_KEY:" "$@"', "sh", `https://api.stripe.com${path}`, ...args);
export const charge = (amount, rest = "") => stripe("/v1/charges", "-d", `amount=${amount}&currency=usd${rest}`);

export const press = (within, name) => within.getByRole("button", { name, exact: true }).click();

/** Opens the console in a tab of its own. The test fails if the page throws, or loads anything from elsewhere. */
export async function open(t, token) {
  const context = await browser.newContext({ ignoreHTTPSErrors: true, viewport: { width: 1360, height: 800 } });
  context.setDefaultTimeout(30_000);
  const page = await context.newPage();
  const faults = [];
  page.on("pageerror", (error) => faults.push(error.stack));
  page.on("request", (request) => {
    const url = request.url();
    if (!url.startsWith(world.url) || !/^(|console\/.*|v1\/.*)$/.test(url.slice(world.url.length))) faults.push(url);
  });
  page.on("console", (message) => /Security Policy|Trusted/.test(message.text()) && faults.push(message.text()));
  t.after(async () => {
    if (!t.passed) t.diagnostic(`${await page.locator("body").innerText()}`.slice(-1500));
    await context.close();
  });
  t.after(() => assert.deepEqual(faults, []));
  await page.goto(world.url);
  await signIn(page, token);
  return { page, faults };
}

export async function signIn(page, token) {
  await page.getByLabel("Token").fill(token);
  await page.keyboard.press("Enter");
}

/** Audits the page for accessibility in both colour schemes, and takes its picture. */
export async function look(page, name) {
  await page.evaluate(require("axe-core").source);
  for (const colorScheme of ["dark", "light"]) {
    await page.emulateMedia({ colorScheme });
    if (world.screenshots) await page.screenshot({ path: `${world.screenshots}/${name}-${colorScheme}.png` });
    const { violations } = await page.evaluate(() => globalThis.axe.run({ preload: false }));
    const found = violations.flatMap(({ id, nodes }) => nodes.map((node) => `${id}: ${node.html}`));
    assert.deepEqual(found, [], `${name}, ${colorScheme}`);
  }
  assert.ok(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth), `${name} is too wide`);
}

/** Makes a sandbox for one test, and returns it with a way to run a script in it. */
export async function sandbox(t, ...flags) {
  const id = (await weir("create", ...flags)).trim();
  t.after(() => weir("rm", id).catch(() => {}));
  return [id, (script, ...args) => weir("exec", id, "--", "sh", "-c", script, "sh", ...args)];
}

/** Waits until a card's buttons have settled. */
export async function held(page, text) {
  const card = page.locator("article", { hasText: text });
  await card.locator(".approve[aria-disabled=false]").waitFor();
  return card;
}

export async function middle(locator) {
  const { x, y, width, height } = await locator.boundingBox();
  return [x + width / 2, y + height / 2];
}

export async function assertInSight(locator) {
  const seen = await locator.evaluate((element) => {
    const { left, right, top, bottom } = element.getBoundingClientRect();
    const there = document.elementFromPoint((left + right) / 2, (top + bottom) / 2);
    return left >= 0 && right <= innerWidth && element.contains(there);
  });
  assert.ok(seen, `${locator} is out of sight`);
}
