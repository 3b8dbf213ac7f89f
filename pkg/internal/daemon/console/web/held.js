// Held requests. What the rule saw comes first, and then the request as it would be sent.

/** @import { Approval, Observation, State } from "./types.js" */
import { get, route } from "./api.js";
import { attempt } from "./change.js";
import { button, facts, h, keep, part, say } from "./dom.js";
import { address, number, timeLeft } from "./words.js";

const SHOWN = 50;
/** How long a button stays off after it has moved, so that a click meant for another request answers nothing. */
const SETTLE = 700;

const cards = part("held-cards");
/** Where each card was last seen, and since when. @type {WeakMap<Element, {top: number, height: number, since: number}>} */
let places = new WeakMap();
/** Answers that the latest listing may not know of yet. @type {Set<string>} */
const answered = new Set();

/** Switches a card's buttons on or off, and returns which. @param {Element} card */
function settled(card) {
  const { top, height } = card.getBoundingClientRect();
  const last = places.get(card);
  const stays = last && Math.abs(last.top - top - scrollY) < 2 && Math.abs(last.height - height) < 2;
  const since = stays ? last.since : performance.now();
  places.set(card, { top: top + scrollY, height, since });
  const on = performance.now() - since >= SETTLE;
  for (const control of card.querySelectorAll("button")) control.ariaDisabled = `${!on}`;
  return on;
}

/** @param {Approval} held @param {boolean} approve @param {HTMLElement} card */
async function decide({ id, host }, approve, card) {
  if (card.ariaBusy) return;
  card.ariaBusy = "true";
  // Not to the next request's buttons, where a key that repeats would answer that too.
  part("held-title").focus({ preventScroll: true });
  const closed = await attempt({
    what: `${approve ? "Approving" : "Denying"} the request to ${host}`,
    done: `${approve ? "Approved" : "Denied"} the request to ${host}.`,
    path: route("approvals", id, approve ? "approve" : "deny"),
    async happened() {
      const { state, actor } = await get(route("approvals", id, "outcome"));
      if (state === "waiting" || state === (approve ? "approved" : "denied")) return state !== "waiting";
      return actor ? `it was ${state} by ${actor}` : `it had ${state.replace("_", " ")}`;
    },
  });
  if (closed) answered.add(id);
  else card.ariaBusy = null;
}

/** Space must not push what follows it out of sight. @param {string} text */
const tight = (text) =>
  text.replace(/\s{4,}/g, (space) => {
    const blank = space.split("\n").length - 2;
    return blank > 1 ? `\n[${blank} blank lines]\n` : space.length > 40 ? ` [${space.length} spaces] ` : space;
  });

/** @param {string | undefined} text */
const box = (text) => text && h("pre", { class: "whole" }, tight(text));

/** @param {Observation} seen */
function observation({ name, value = "", absent, unknown }) {
  if (unknown) return h("li", { class: "warning" }, h("code", {}, name), " can be read in more than one way");
  return h("li", {}, h("code", {}, name), " ", absent ? "is absent" : h("b", {}, tight(value)));
}

/** @param {Approval} held */
const findings = ({ saw = [], refs = [], deletes = [] }) =>
  h(
    "ul",
    { class: "saw", "aria-label": "What the rule saw" },
    ...deletes.map((ref) => h("li", { class: "warning" }, `Deletes ${ref}`)),
    ...refs.map((ref) => !deletes.includes(ref) && h("li", {}, `Updates ${ref}`)),
    ...saw.map(observation),
  );

/** @param {Approval} held @param {boolean} mayAnswer */
function card(held, mayAnswer) {
  const where = (held.method ? (held.plaintext ? "http://" : "https://") : "") + address(held.host, held.port);
  const target = held.method ? (held.path ?? "") + (held.query ? `?${held.query}` : "") : held.summary;
  const headers = Object.entries(held.headers ?? {}).flatMap(([name, values]) =>
    values.map((value) => `${name}: ${value}`),
  );
  /** @param {boolean} approve */
  function answer(approve) {
    const attributes = { class: approve ? "primary approve" : "", "aria-disabled": "true" };
    return button(attributes, () => settled(element) && decide(held, approve, element), approve ? "Approve" : "Deny");
  }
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
    held.plaintext && h("p", { class: "warning" }, "It is not encrypted."),
    findings(held),
    facts([
      ["Owner", held.owner],
      ["Sandbox", h("code", {}, held.sandbox_name ? `${held.sandbox_name} (${held.sandbox})` : held.sandbox)],
      ["Process", held.process],
      ["Rule", h("span", { title: held.rule_at }, `${held.rule} of ${held.policy}`)],
      ["Purpose", held.description],
      ["Credentials", held.credentials?.join(", ")],
    ]),
    box(target),
    headers.length > 0 && h("details", {}, h("summary", {}, `Headers (${headers.length})`), box(headers.join("\n"))),
    held.body &&
      h("details", { open: "" }, h("summary", {}, `Body (${number(held.body.length)} characters)`), box(held.body)),
    held.truncated && h("p", { class: "warning" }, "More would be sent than is shown here."),
    mayAnswer && h("div", { class: "actions" }, answer(false), answer(true)),
  );
  return element;
}

/** @param {State} state */
export function draw({ approvals: listed, role }) {
  const mayAnswer = role === "admin" || role === "approver";
  for (const id of answered) {
    if (!listed.some((held) => held.id === id)) answered.delete(id);
  }
  const waiting = listed.filter((held) => !answered.has(held.id));
  const before = [...cards.children];
  keep(
    cards,
    waiting.slice(0, SHOWN),
    (held) => held.id,
    (held) => card(held, mayAnswer),
  );
  if (before.some((card) => !card.isConnected)) places = new WeakMap();
  for (const time of cards.querySelectorAll("time")) say(time, `${timeLeft(time.dateTime)} left`);
  for (const card of cards.children) settled(card);
  say(part("held-count"), waiting.length > 0 ? number(waiting.length) : "");
  say(part("held-note"), waiting.length > SHOWN ? `The oldest ${SHOWN} are shown.` : "");
  document.title = waiting.length > 0 ? `(${waiting.length}) Weir` : "Weir";
}
