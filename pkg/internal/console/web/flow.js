// One flow, as the overview and the table both show it.

/** @import { Flow } from "./api.js" */
import { dialog, facts, h } from "./dom.js";
import { subject, VERDICTS } from "./words.js";

/** The kinds of event that stand for traffic. A finding is about a flow of another kind. */
export const TRAFFIC = ["http", "conn", "sql", "ssh", "packet", "dns"];

/** @param {Flow} flow */
export const verdictChip = ({ verdict, open }) =>
  h("span", { class: `chip ${verdict}` }, open && verdict === "allow" ? "Open" : VERDICTS[verdict]);

/** @param {Flow} flow */
export function headline(flow) {
  const [verb, object] = subject(flow);
  return h("span", { class: "line" }, h("b", {}, verb), " ", object);
}

/** The reason's code, with the rule if there is one. @param {Flow} flow */
export const cause = ({ reason, rule }) => [reason, rule].filter(Boolean).join(": ");

/** Shows every field, under its name in the flow log. @param {Flow} flow */
export function openFlow(flow) {
  const { detail, ...fields } = flow;
  const content = h(
    "div",
    {},
    detail && h("p", {}, detail),
    facts(
      Object.entries(fields).map(([name, value]) => [name, typeof value === "string" ? value : JSON.stringify(value)]),
    ),
  );
  dialog(`${VERDICTS[flow.verdict]}: ${subject(flow).join(" ")}`, content);
}
