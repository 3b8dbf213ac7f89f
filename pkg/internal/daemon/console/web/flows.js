// The table of live flows. The address holds its filter, and the daemon applies it.

/** @import { Flow, Sandbox } from "./api.js" */
import { Follower } from "./api.js";
import { find, h, keep, part, say } from "./dom.js";
import { cause, headline, openFlow, TRAFFIC, verdictChip } from "./flow.js";
import { bytes, number, second } from "./words.js";

const KEPT = 2000;
const SHOWN = 200;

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
let paused = false;

/** @param {Flow} flow */
function add(flow) {
  flows.set(flow.id, flow);
  for (const oldest of flows.keys()) {
    if (flows.size <= KEPT) break;
    flows.delete(oldest);
  }
}

/** @param {URLSearchParams} wanted */
export function enter(wanted) {
  if (!follower || `${wanted}` !== `${filter}`) {
    leave();
    filter = wanted;
    flows.clear();
    const query = new URLSearchParams({ last: `${KEPT}` });
    for (const [name, value] of filter) {
      if (name in selects && value !== "all") query.append(name, value);
    }
    for (const kind of filter.has("kind") ? [] : [...TRAFFIC, "finding"]) query.append("kind", kind);
    follower = new Follower(query, add);
    paused = false;
  }
  if (!paused) follower.start();
}

export function leave() {
  follower?.stop();
}

/** @param {Flow} flow */
function outcome(flow) {
  const moved = (flow.bytes_out ?? 0) + (flow.bytes_in ?? 0);
  const parts = [flow.status, moved && bytes(moved), flow.credentials?.length && `with ${flow.credentials.join(", ")}`];
  return parts.filter(Boolean).join(" · ");
}

/** @param {Flow} flow */
function row(flow) {
  const element = h(
    "tr",
    {},
    h(
      "td",
      {},
      h("button", { type: "button", class: "bare quiet", "data-focus": flow.id }, second(Date.parse(flow.time))),
    ),
    h("td", {}, verdictChip(flow)),
    h("td", {}, h("code", { class: "line" }, flow.sandbox)),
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
  element.addEventListener("click", () => getSelection()?.type !== "Range" && openFlow(flow));
  return element;
}

/** @param {Sandbox[]} sandboxes */
export function draw(sandboxes) {
  // A sandbox that has gone still has flows.
  const ids = ["", ...sandboxes.map((box) => box.id), filter.get("sandbox") ?? ""];
  keep(selects.sandbox, ids, String, (id) => h("option", { value: id }, id || "Any sandbox"));
  for (const [name, select] of Object.entries(selects)) {
    if (select !== document.activeElement) select.value = filter.get(name) ?? "";
  }
  say(pause, paused ? "Resume" : "Pause");
  drawRows();
}

function drawRows() {
  const text = search.value.trim().toLowerCase();
  const found = [...flows.values()].filter(
    (flow) => !text || Object.values(flow).join(" ").toLowerCase().includes(text),
  );
  keep(rows, found.slice(-SHOWN).reverse(), (flow) => `${flow.seq}`, row);
  const more = found.length > SHOWN ? `The latest ${SHOWN} are shown. Narrow the filter to see earlier ones.` : "";
  say(part("flow-note"), follower?.trouble || (found.length > 0 ? more : "No flow matches yet."));
}

for (const [name, select] of Object.entries(selects)) {
  select.addEventListener("change", () => {
    const next = new URLSearchParams(filter);
    if (select.value) next.set(name, select.value);
    else next.delete(name);
    location.hash = `flows?${next}`;
  });
}
search.addEventListener("input", drawRows);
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
