// The page of one sandbox, also one that has ended.

/** @import { Command, Report, Sandbox, State } from "./types.js" */
import { explain, Reading, route, send } from "./api.js";
import { gauge } from "./budget.js";
import { credentialLine, endGrantButton, mayTighten, sandboxButtons } from "./controls.js";
import { button, dialog, facts, h, part, show, table } from "./dom.js";
import { reportTables } from "./report.js";
import { bytes, granted, moment, number, timeLeft } from "./words.js";

const MAX_DIFF = 200_000;

let id = "";
/** @type {Reading<Report>} */
let report;
/** @type {Reading<Command[]>} */
let commands;

/** @param {URLSearchParams} filter */
export function enter(filter) {
  id = filter.get("id") ?? "";
  report = new Reading(route("sandboxes", id, "report"));
  commands = new Reading(route("sandboxes", id, "commands"));
}

async function readDiff() {
  const reader = (await send("GET", route("sandboxes", id, "diff"))).body?.pipeThrough(new TextDecoderStream());
  let text = "";
  for await (const piece of reader ?? []) {
    text += piece;
    if (text.length > MAX_DIFF) return `${text.slice(0, MAX_DIFF)}\n… weir diff shows the rest.`;
  }
  return text || "Nothing has changed.";
}

async function openDiff() {
  const content = h("div", {}, "Loading…");
  dialog(`Changes in the workspace of ${id}`, content);
  const text = await readDiff().catch((error) => `They cannot be shown: ${explain(error)}.`);
  /** @type {Record<string, string>} */
  const tones = { "+": "allow", "-": "deny" };
  const lines = text.split("\n").map((line) => h("span", { class: tones[line[0]] ?? "" }, `${line}\n`));
  content.replaceChildren(h("pre", { class: "whole diff" }, ...lines));
}

/** @param {Command} command */
const outcome = ({ exit }) => (!exit ? "running" : exit.signal ? `signal ${exit.signal}` : `exit ${exit.code}`);

/** What only a sandbox that exists has. @param {Sandbox} box @param {State} state */
const present = (box, state) => [
  table("Credentials", ["Name"], box.credentials, (c) => [credentialLine(box.id, c, state)]),
  table("Budgets", ["Spent"], box.budgets, (budget) => [gauge(budget)]),
  table("Grants", ["Allows", "Ends in", "Used", "By"], box.grants, (grant) => [
    granted(grant),
    grant.expires && timeLeft(grant.expires),
    grant.uses ? `${grant.used} of ${grant.uses}` : `${grant.used}`,
    h("div", { class: "ends" }, grant.actor, mayTighten(state) && endGrantButton(box.id, grant)),
  ]),
  mayTighten(state) &&
    table("Commands", ["Command", "Started", "State"], commands.read()?.toReversed(), (command) => [
      h("code", {}, command.args.join(" ")),
      moment(command.started),
      outcome(command),
    ]),
];

/** @param {Report} r */
const traffic = ({ total }) =>
  `${number(total.flows)} flows, ${number(total.refused ?? 0)} of them refused; ` +
  `${bytes(total.bytes_out ?? 0)} sent, ${bytes(total.bytes_in ?? 0)} received`;

/** @param {State} state */
export function draw(state) {
  const r = report.read();
  const box = state.sandboxes?.find((box) => box.id === (r?.id ?? id));
  const name = box?.name ?? r?.name;
  const heading = h(
    "section",
    { class: "panel", "aria-label": "Summary" },
    h(
      "div",
      { class: "bar" },
      h("h2", {}, name ? `${name} (${id})` : id),
      h("a", { href: `#flows?${new URLSearchParams({ sandbox: id })}` }, "Flows"),
      box?.workspace && mayTighten(state) && button({ "data-focus": "diff" }, openDiff, "Workspace changes"),
      ...(box ? sandboxButtons(box, state) : []),
    ),
    facts([
      ["State", box && (box.cut_off ? "cut off" : box.state)],
      ["Owner", box?.owner ?? r?.owner],
      ["Started", r && `${moment(r.started)}${r.started_by ? ` by ${r.started_by}` : ", or earlier"}`],
      ["Ended", r?.ended && `${moment(r.ended)}: ${r.ended_why}`],
      ["Ends in", box?.expires && timeLeft(box.expires)],
      ["Policy", box?.policy ?? r?.policies.join(", then ")],
      ["Labels", box?.labels?.join(", ")],
      ["Traffic", r && traffic(r)],
    ]),
    h("p", { class: "note" }, report.trouble || (!r && "Loading…")),
  );
  const parts = [heading, ...(box ? present(box, state) : []), ...(r ? reportTables(r) : [])];
  show(part("sandbox"), parts);
}
