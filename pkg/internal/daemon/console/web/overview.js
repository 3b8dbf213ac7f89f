// Totals, the traffic chart, the latest refusals and the fullest budgets.

/** @import { Flow, State } from "./types.js" */
/** @import { Measure } from "./chart.js" */
import { Follower, now } from "./api.js";
import { gauge, used } from "./budget.js";
import { drawChart, sum } from "./chart.js";
import { button, find, h, keep, part, say } from "./dom.js";
import { cause, headline, openFlow, TRAFFIC } from "./flow.js";
import { bytes, number, second, shortNumber } from "./words.js";

const MINUTE = 60_000;
const HOUR = 60 * MINUTE;
/** Traffic is counted in slots, and a column is one or more of them. */
const SLOT = 5000;
const COLUMNS = 60;
/** How many records of the past are asked for. */
const HISTORY = 50_000;
const LISTED = 5;

/** @type {Record<string, Measure>} */
const MEASURES = {
  flows: {
    series: [
      { name: "Allowed", tone: "allow" },
      { name: "Held", tone: "hold" },
      { name: "Refused", tone: "deny" },
      { name: "Failed", tone: "error" },
    ],
    format: shortNumber,
    base: 1000,
  },
  bytes: {
    series: [
      { name: "Received", tone: "allow" },
      { name: "Sent", tone: "flag" },
    ],
    format: bytes,
    base: 1024,
  },
};

const measureSelect = find("measure", HTMLSelectElement);
const spanSelect = find("span", HTMLSelectElement);

/** Amounts by the start of their slot, and by series. @type {Map<number, Record<string, number>>} */
const slots = new Map();
/** @type {Flow[]} */
let refusals = [];
/** @type {Follower | undefined} */
let follower;
/** The records from before the last start. If they are as many as were asked for, some were left out. */
const past = { until: 0, count: 0, from: 0 };
/** The time before which the chart lacks records. */
let completeFrom = 0;
let drawn = "";

/** Refused lookups that no connection has followed yet, by sandbox and name. @type {Map<string, Flow>} */
const lookups = new Map();

/** Lists a refusal. A name's lookups and the request after them are one, so it returns whether it is new. @param {Flow} flow */
function listRefusal(flow) {
  for (const [key, { time }] of lookups) {
    if (Date.parse(time) > Date.parse(flow.time) - SLOT) break;
    lookups.delete(key);
  }
  const key = `${flow.sandbox} ${flow.dst_host}`;
  const lookup = lookups.get(key);
  if (flow.kind !== "dns") lookups.delete(key);
  else if (lookup) return false;
  else lookups.set(key, flow);
  refusals = [flow, ...refusals.filter((other) => other !== lookup)].slice(0, LISTED);
  return !lookup;
}

/** @param {Flow} flow */
function add(flow) {
  const time = Date.parse(flow.time);
  if (time < past.until) {
    if (past.count++ === 0) past.from = time;
    if (past.count === HISTORY) completeFrom = past.from;
  }
  if (flow.verdict === "deny" && !listRefusal(flow)) return;
  // An open exchange is logged again when it ends, and a name that is looked up is then used.
  if ((flow.open && flow.verdict !== "hold") || (flow.kind === "dns" && flow.verdict === "allow")) return;

  const slot = slots.get(time - (time % SLOT)) ?? {};
  slots.set(time - (time % SLOT), slot);
  const series = { deny: "Refused", hold: "Held", error: "Failed" }[flow.verdict] ?? "Allowed";
  for (const [name, amount] of Object.entries({
    [series]: flow.count ?? 1,
    Sent: flow.bytes_out,
    Received: flow.bytes_in,
  })) {
    slot[name] = (slot[name] ?? 0) + (amount ?? 0);
  }
}

export function enter() {
  if (!follower) {
    const query = new URLSearchParams({ last: `${HISTORY}`, since: new Date(now() - HOUR).toISOString() });
    for (const kind of TRAFFIC) query.append("kind", kind);
    follower = new Follower(query, add);
  }
  Object.assign(past, { until: now(), count: 0 });
  follower.start();
}

export function leave() {
  follower?.stop();
}

/** The sum of one series over a stretch of time. @param {string} name @param {number} start @param {number} length */
const total = (name, start, length) =>
  sum(Array.from({ length: length / SLOT }, (_, i) => slots.get(start + i * SLOT)?.[name] ?? 0));

/** @param {Flow} flow @param {State} state */
const refusal = (flow, state) =>
  h(
    "li",
    {},
    button(
      { class: "bare" },
      () => openFlow(flow, state),
      h("span", { class: "ends" }, headline(flow), h("time", { class: "quiet" }, second(Date.parse(flow.time)))),
      h("span", { class: "line quiet" }, h("code", { class: "deny" }, cause(flow)), " ", flow.detail),
    ),
  );

/** @param {State} state */
export function draw(state) {
  const { sandboxes } = state;
  if (!sandboxes) return;
  part("overview").ariaBusy = null;
  for (const start of slots.keys()) {
    if (start < now() - HOUR - MINUTE) slots.delete(start);
  }
  const span = Number(spanSelect.value) * MINUTE;
  const width = span / COLUMNS;
  const first = now() - (now() % width) + width - span;
  const measure = MEASURES[measureSelect.value];

  const running = sandboxes.filter((box) => box.state === "running").length;
  const during = `in ${spanSelect.selectedOptions[0].text}`;
  const totals = [
    ["Sandboxes", number(sandboxes.length), `${number(running)} running`],
    ["Allowed", number(total("Allowed", first, span)), during],
    ["Refused", number(total("Refused", first, span)), during],
    ["Sent", bytes(total("Sent", first, span)), `${bytes(total("Received", first, span))} received`],
  ];
  keep(part("totals"), totals, String, ([name, value, note]) =>
    h(
      "div",
      { class: "panel" },
      h("dt", {}, name),
      h("dd", {}, h("b", {}, value), h("span", { class: "quiet" }, note)),
    ),
  );

  const columns = Array.from({ length: COLUMNS }, (_, i) => first + i * width).map((start) => ({
    start,
    values: measure.series.map(({ name }) => total(name, start, width)),
  }));
  // Drawing the same again would take away a tooltip.
  if (drawn !== JSON.stringify(columns)) drawChart(part("chart"), columns, measure, span / 5);
  drawn = JSON.stringify(columns);
  keep(part("legend"), measure.series, JSON.stringify, ({ name, tone }) => h("li", {}, h("i", { class: tone }), name));
  const partial =
    completeFrom > first
      ? `There was too much traffic to load: figures before ${second(completeFrom)} are too low.`
      : "";
  say(part("chart-note"), follower?.trouble || partial);

  const recent = refusals.filter((flow) => Date.parse(flow.time) > now() - HOUR);
  keep(
    part("refusals"),
    recent,
    (flow) => `${flow.seq}`,
    (flow) => refusal(flow, state),
  );

  // Forks have their lineage's budgets, and a shared one is its whole policy's.
  const budgets = new Map(
    sandboxes.flatMap((box) =>
      (box.budgets ?? []).map((budget) => [
        `${budget.shared ? box.policy : box.lineage}/${budget.id}`,
        { budget, owner: box.id },
      ]),
    ),
  );
  const fullest = [...budgets.values()].sort((a, b) => used(b.budget) - used(a.budget)).slice(0, LISTED - 1);
  keep(part("budgets"), fullest, JSON.stringify, ({ budget, owner }) => h("li", {}, gauge(budget, owner)));
}
