// Held requests. Each is shown as it would be sent: nothing is decoded or reformatted.

/** @import { Approval } from "./api.js" */
import { explain, post } from "./api.js";
import { button, facts, h, keep, notify, part, say } from "./dom.js";
import { address, number, timeLeft } from "./words.js";

const SHOWN = 50;
/** How long Approve stays off after it has moved, so that a click meant for another request approves nothing. */
const SETTLE = 700;

const cards = part("held-cards");
/** Where each Approve button was last seen, and since when. @type {WeakMap<Element, {top: number, since: number}>} */
const places = new WeakMap();
/** Answers that the latest listing may not know of yet. @type {Set<string>} */
const answered = new Set();

/** @param {Approval} held @param {"approve" | "deny"} answer @param {HTMLElement} card */
async function decide(held, answer, card) {
  if (card.ariaBusy) return;
  card.ariaBusy = "true";
  try {
    await post("approvals", held.id, answer);
    answered.add(held.id);
    notify(`${answer === "approve" ? "Approved" : "Denied"} the request to ${held.host}.`);
    // Not to the next request's buttons, where a key that repeats would answer that too.
    part("held-title").focus({ preventScroll: true });
  } catch (error) {
    card.ariaBusy = null;
    notify(`That failed: ${explain(error)}.`, true);
  }
}

/** @param {Approval} held @param {boolean} mayAnswer */
function card(held, mayAnswer) {
  const where = address(held.host, held.port);
  const target = held.method ? (held.path ?? "") + (held.query ? `?${held.query}` : "") : held.summary;
  const headers = Object.entries(held.headers ?? {}).flatMap(([name, values]) =>
    values.map((value) => `${name}: ${value}`),
  );
  /** @param {string | undefined} text */
  const box = (text) => text && h("pre", { tabindex: "0" }, text);
  const approve = button(
    { class: "primary approve", "aria-disabled": "true" },
    () => approve.ariaDisabled !== "true" && decide(held, "approve", element),
    "Approve",
  );
  /** @type {HTMLElement} */
  const element = h(
    "article",
    { class: "panel", "aria-label": `Request to ${where}` },
    h(
      "div",
      { class: "ends" },
      h("h3", {}, `${held.method ?? held.protocol} ${where}`),
      h("time", { datetime: held.expires }),
    ),
    box(target),
    facts([
      ["Sandbox", h("code", {}, held.sandbox)],
      ["Rule", h("span", { title: held.rule_at }, `${held.rule} of ${held.policy}`)],
      ["Credentials", held.credentials?.join(", ")],
    ]),
    headers.length > 0 && h("details", {}, h("summary", {}, `Headers (${headers.length})`), box(headers.join("\n"))),
    held.body &&
      h("details", { open: "" }, h("summary", {}, `Body (${number(held.body.length)} characters)`), box(held.body)),
    held.truncated && h("p", { class: "warning" }, "More would be sent than is shown here."),
    mayAnswer &&
      h(
        "div",
        { class: "actions" },
        button({}, () => decide(held, "deny", element), "Deny"),
        approve,
      ),
  );
  return element;
}

/** @param {Approval[]} listed @param {boolean} mayAnswer */
export function draw(listed, mayAnswer) {
  for (const id of answered) {
    if (!listed.some((held) => held.id === id)) answered.delete(id);
  }
  const waiting = listed.filter((held) => !answered.has(held.id));
  keep(
    cards,
    waiting.slice(0, SHOWN),
    (held) => held.id,
    (held) => card(held, mayAnswer),
  );
  for (const time of cards.querySelectorAll("time")) say(time, `${timeLeft(time.dateTime)} left`);
  for (const approve of cards.querySelectorAll("button.approve")) {
    const top = Math.round(approve.getBoundingClientRect().top + scrollY);
    const last = places.get(approve);
    const since = last?.top === top ? last.since : performance.now();
    places.set(approve, { top, since });
    approve.ariaDisabled = `${performance.now() - since < SETTLE}`;
  }
  say(part("held-count"), waiting.length > 0 ? number(waiting.length) : "");
  say(part("held-note"), waiting.length > SHOWN ? `The oldest ${SHOWN} are shown.` : "");
  document.title = waiting.length > 0 ? `(${waiting.length}) Weir` : "Weir";
}
