// The table of live flows. The address holds its filter, and the daemon applies it.

/** @import { Flow, State } from "./types.js" */
import { explain, Follower, history, now } from "./api.js";
import { find, h, keep, part, say } from "./dom.js";
import { cause, headline, openFlow, TRAFFIC, verdictChip } from "./flow.js";
import { bytes, day, number, second } from "./words.js";

/** How many records make a page. */
const PAGE = 200;
/** How long after the last key a search begins. */
const TYPING = 300;
/** The parts of the address that go to the daemon. */
const FILTERS = ["sandbox", "kind", "verdict", "text", "id", "rule", "before"];

const rows = part("flow-rows");
const search = find("flow-search", HTMLInputElement);
const pause = part("flow-pause");
const selects = {
  sandbox: find("flow-sandbox", HTMLSelectElement),
  kind: find("flow-kind", HTMLSelectElement),
  verdict: find("flow-verdict", HTMLSelectElement),
};

/** The latest record of each flow, in the order in which they were first seen. @type {Map<string, Flow>} */
const flows = new Map();
let filter = new URLSearchParams();
/** @type {Follower | undefined} */
let follower;
/** @type {AbortController | undefined} */
let loading;
let paused = false;
let trouble = "";
/** Whether the log has matches before those that are shown. */
let more = false;
/** The flow that a link names, until it has been opened. */
let linked = "";
let typed = 0;

/** @param {Flow} flow */
function add(flow) {
  flows.set(flow.id, flow);
  for (const oldest of flows.keys()) {
    if (flows.size <= PAGE) break;
    more = flows.delete(oldest);
  }
}

/** Searches the whole log, and then follows it. */
async function load() {
  loading = new AbortController();
  const { signal } = loading;
  const query = new URLSearchParams(
    [...filter].filter(([name, value]) => FILTERS.includes(name) && `${name}=${value}` !== "kind=all"),
  );
  for (const kind of filter.has("kind") || filter.has("id") ? [] : [...TRAFFIC, "finding"]) query.append("kind", kind);
  const since = new Date(now() - 5000).toISOString();
  try {
    const past = await history(new URLSearchParams([...query, ["last", `${PAGE}`]]), signal);
    more = past.length === PAGE;
    past.forEach(add);
    if (!filter.has("before")) {
      const seen = past.at(-1)?.seq ?? 0;
      follower = new Follower(
        new URLSearchParams([...query, ["since", since]]),
        (flow) => flow.seq > seen && add(flow),
      );
      follower.start();
    }
  } catch (error) {
    if (signal.aborted) return;
    trouble = `The search failed: ${explain(error)}.`;
  }
  loading = undefined;
}

/** @param {URLSearchParams} wanted */
export function enter(wanted) {
  if (follower && `${wanted}` === `${filter}`) return void (paused || follower.start());
  leave();
  [filter, follower, paused, more, trouble, linked] = [wanted, undefined, false, false, "", wanted.get("id") ?? ""];
  if (search !== document.activeElement) search.value = filter.get("text") ?? "";
  flows.clear();
  load();
}

export function leave() {
  follower?.stop();
  loading?.abort();
}

/** Changes one part of the filter, and starts again from the newest flow. @param {string} name @param {string} value */
function narrow(name, value) {
  const next = new URLSearchParams(filter);
  for (const dropped of ["before", "id", name]) next.delete(dropped);
  if (value) next.set(name, value);
  location.hash = `flows?${next}`;
}

/** @param {Flow} flow */
function outcome(flow) {
  const moved = (flow.bytes_out ?? 0) + (flow.bytes_in ?? 0);
  const parts = [flow.status, moved && bytes(moved), flow.credentials?.length && `with ${flow.credentials.join(", ")}`];
  return parts.filter(Boolean).join(" · ");
}

/** @param {Flow} flow @param {State} state */
function row(flow, state) {
  const element = h(
    "tr",
    {},
    h(
      "td",
      {},
      h("button", { type: "button", class: "bare quiet", "data-focus": flow.id }, second(Date.parse(flow.time))),
      h("time", { class: "line quiet" }, day(Date.parse(flow.time))),
    ),
    h("td", {}, verdictChip(flow)),
    h(
      "td",
      {},
      h("code", { class: "line" }, flow.sandbox),
      h("span", { class: "line quiet" }, flow.process?.split("/").pop()),
    ),
    h(
      "td",
      {},
      headline(flow),
      h("span", { class: "line quiet" }, flow.count ? `${number(flow.count)} times` : outcome(flow)),
    ),
    h(
      "td",
      {},
      h("code", { class: `line ${flow.verdict}` }, cause(flow)),
      h("span", { class: "lines quiet" }, flow.detail),
    ),
  );
  element.addEventListener("click", () => getSelection()?.type !== "Range" && openFlow(flow, state));
  return element;
}

/** @param {State} state */
export function draw(state) {
  // A sandbox that has gone still has flows.
  const ids = ["", ...(state.sandboxes ?? []).map((box) => box.id), filter.get("sandbox") ?? ""];
  keep(selects.sandbox, ids, String, (id) => h("option", { value: id }, id || "Any sandbox"));
  for (const [name, select] of Object.entries(selects)) {
    if (select !== document.activeElement) select.value = filter.get(name) ?? "";
  }
  say(pause, paused ? "Resume" : "Pause");
  drawRows(state);
}

/** @param {State} state */
function drawRows(state) {
  // The record that ends a hold may not pass the filter.
  const waiting = new Set(state.approvals.map((held) => held.id));
  const found = [...flows.values()].filter((flow) => filter.get("verdict") !== "hold" || waiting.has(flow.id));
  keep(
    rows,
    found.toReversed(),
    (flow) => `${flow.seq}`,
    (flow) => row(flow, state),
  );
  const none = found.length > 0 ? "" : "No flow in the log matches.";
  say(part("flow-note"), trouble || follower?.trouble || (loading ? "Searching…" : none));
  part("flow-earlier").hidden = !more;
  part("flow-all").hidden = !["id", "rule", "before"].some((name) => filter.has(name));

  const flow = linked && found.find(({ id }) => id.startsWith(linked));
  if (flow && state.sandboxes) {
    linked = "";
    openFlow(flow, state);
  }
}

for (const [name, select] of Object.entries(selects))
  select.addEventListener("change", () => narrow(name, select.value));
search.addEventListener("input", () => {
  clearTimeout(typed);
  typed = setTimeout(() => narrow("text", search.value.trim()), TYPING);
});
part("flow-earlier").addEventListener("click", () => narrow("before", `${flows.values().next().value?.seq}`));
pause.addEventListener("click", () => {
  paused = !paused;
  if (paused) follower?.stop();
  else follower?.start();
  say(pause, paused ? "Resume" : "Pause");
});
rows.addEventListener("keydown", (event) => {
  const here = document.activeElement?.closest("tr");
  const there = { ArrowDown: here?.nextElementSibling, ArrowUp: here?.previousElementSibling }[event.key];
  if (!there) return;
  event.preventDefault();
  there.querySelector("button")?.focus();
});
