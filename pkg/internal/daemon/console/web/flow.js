// One flow, as the overview and the table both show it.

/** @import { Flow, State } from "./types.js" */
import { dialog, facts, h } from "./dom.js";
import { explanation } from "./explanation.js";
import { number, subject, VERDICTS } from "./words.js";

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

/** The reason's code, with the rule if there is one. @param {{reason?: string, rule?: string}} flow */
export const cause = ({ reason, rule }) => [reason, rule].filter(Boolean).join(": ");

/** A model call or an MCP call in one sentence. @param {Flow} flow */
function modelCall({ model, input_tokens = 0, output_tokens = 0, cached_tokens, tool_calls }) {
  if (!input_tokens && !output_tokens) return tool_calls?.length ? `Tools: ${tool_calls.join(", ")}.` : undefined;
  const cached = cached_tokens ? ` (${number(cached_tokens)} from its cache)` : "";
  const calls = tool_calls?.length ? ` It called ${tool_calls.join(", ")}.` : "";
  return `${model ?? "The model"} read ${number(input_tokens)} tokens${cached} and wrote ${number(output_tokens)}.${calls}`;
}

/** Shows every field, under its name in the flow log. @param {Flow} flow @param {State} state */
export function openFlow(flow, state) {
  const { detail, ...fields } = flow;
  const redacted = flow.redacted?.length ? `Sent without these secrets: ${flow.redacted.join(", ")}.` : undefined;
  const content = h(
    "div",
    {},
    ...[detail, redacted, modelCall(flow)].map((text) => text && h("p", {}, text)),
    flow.verdict === "deny" && TRAFFIC.includes(flow.kind) && explanation(flow, state),
    h(
      "p",
      { class: "ends" },
      h("a", { href: `#flows?${new URLSearchParams({ id: flow.id })}` }, "Link to this flow"),
      flow.sandbox && h("a", { href: `#sandbox?${new URLSearchParams({ id: flow.sandbox })}` }, "Its sandbox"),
    ),
    facts(
      Object.entries(fields).map(([name, value]) => [name, typeof value === "string" ? value : JSON.stringify(value)]),
    ),
  );
  dialog(`${VERDICTS[flow.verdict]}: ${subject(flow).join(" ")}`, content);
}
