// A sandbox's report, as tables.

/** @import { Incident, Report, Usage } from "./types.js" */
import { h, table } from "./dom.js";
import { cause } from "./flow.js";
import { amount, bytes, moment, number, VERDICTS } from "./words.js";

/** @param {Incident} incident */
const what = ({ id, what, count }) =>
  h("a", { href: `#flows?${new URLSearchParams({ id })}` }, count > 1 ? `${what} ×${number(count)}` : what);

/** @param {Incident} incident */
const who = ({ process, pid, actor }) => (process ? `${process} (${pid})` : actor);

/** @param {Incident} incident */
const why = (incident) =>
  h("div", {}, h("code", { class: incident.outcome }, cause(incident)), h("div", { class: "quiet" }, incident.detail));

/** @param {Incident} incident */
const outcome = ({ outcome }) => VERDICTS[outcome] ?? outcome.replace("_", " ");

/** @param {string} title @param {string} first @param {Usage[] | undefined} list */
const usage = (title, first, list) =>
  table(title, [first, "Flows", "Refused", "Sent", "Received"], list, (u) => [
    u.name,
    number(u.flows),
    number(u.refused ?? 0),
    bytes(u.bytes_out ?? 0),
    bytes(u.bytes_in ?? 0),
  ]);

/** @param {Report} r */
export const reportTables = (r) => [
  table("Refusals", ["Tried", "Process", "Why"], r.refusals, (i) => [what(i), who(i) ?? "unknown", why(i)]),
  table("Spent", ["Budget", "Amount"], r.charges, (c) => [c.budget, amount(c.amount, c.meter)]),
  table("Models", ["Model", "Calls", "Tokens in", "Tokens out"], r.models, (m) => [
    m.model,
    ...[m.calls, m.input_tokens, m.output_tokens].map((n) => number(n)),
  ]),
  table("Tools", ["Tool", "Calls"], r.tools, (u) => [u.name, number(u.flows)]),
  table("Where its keys went", ["Credential", "Host", "Flows"], r.credentials, (c) => [
    c.credential,
    c.host,
    number(c.flows),
  ]),
  usage("Hosts", "Host", r.hosts),
  usage("Processes", "Program", r.processes),
  table("Findings", ["In", "Process", "What"], r.findings, (i) => [what(i), who(i), why(i)]),
  table("Approvals", ["Request", "Rule", "Outcome", "By"], r.approvals, (i) => [what(i), i.rule, outcome(i), i.actor]),
  table("Timeline", ["What", "Time", "Outcome", "Who"], r.timeline?.toReversed(), (i) => [
    what(i),
    moment(i.time),
    outcome(i),
    who(i),
  ]),
];
