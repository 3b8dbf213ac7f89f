// The rules in force, with their hits and their ends, and the lists that they use.

/** @import { RuleUse, State } from "./types.js" */
import { now, Reading } from "./api.js";
import { find, h, part, say, show, table } from "./dom.js";
import { moment, number, timeLeft } from "./words.js";

const SOON = 14 * 86400_000;

const search = find("rule-search", HTMLInputElement);
/** @type {Reading<{since?: string, rules: RuleUse[]}>} */
const hits = new Reading("rules/hits");

/** @param {RuleUse} rule */
const left = ({ expires_at }) => (expires_at ? Date.parse(expires_at) - now() : Number.MAX_VALUE);

/** @param {RuleUse} rule */
function expiry(rule) {
  if (!rule.expires_at) return "never";
  if (left(rule) <= 0) return h("span", { class: "chip deny" }, `Expired ${moment(rule.expires_at)}`);
  return left(rule) < SOON
    ? h("span", { class: "chip hold" }, `in ${timeLeft(rule.expires_at)}`)
    : moment(rule.expires_at);
}

/** @param {RuleUse} rule */
const about = ({ kind, rule, rule_at, description, owner, ticket }) =>
  h(
    "div",
    {},
    h("a", { href: `#flows?${new URLSearchParams({ rule })}` }, `${kind} ${rule}`),
    h("div", { class: "quiet" }, [description, owner, ticket, rule_at].filter(Boolean).join(" · ")),
  );

/** @param {State} state */
export function draw({ appliance }) {
  const read = hits.read();
  const text = search.value.trim().toLowerCase();
  const found = read?.rules
    .filter((rule) => Object.values(rule).join(" ").toLowerCase().includes(text))
    .sort((a, b) => Math.min(left(a), SOON) - Math.min(left(b), SOON) || b.hits - a.hits);
  show(part("rule-tables"), [
    table("In force", ["Rule", "Policies", "Hits", "Last hit", "Expires"], found, (rule) => [
      about(rule),
      rule.policies.join(", "),
      number(rule.hits),
      rule.last ? moment(rule.last) : "never",
      expiry(rule),
    ]),
    table("Lists", ["List", "Entries", "Bad lines", "Last update"], appliance?.lists, (list) => [
      list.id,
      number(list.entries),
      number(list.bad_lines ?? 0),
      list.problem ? h("span", { class: "warning" }, list.problem) : "good",
    ]),
  ]);
  const counted = read?.since ? `Hits are counted since ${moment(read.since)}.` : "";
  say(part("rule-note"), hits.trouble || (!found ? "Loading…" : found.length > 0 ? counted : "No rule matches."));
}
