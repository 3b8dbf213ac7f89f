// Why a flow was refused, and the narrowest grant that would let it pass.

/** @import { Explanation, Flow, State } from "./types.js" */
import { explain, get, route } from "./api.js";
import { grantButton } from "./controls.js";
import { facts, fill, h } from "./dom.js";
import { granted } from "./words.js";

/** @param {Explanation} told @param {Flow} flow @param {State} state */
function parts(told, flow, state) {
  const box = state.sandboxes?.find((box) => box.id === flow.sandbox);
  const rule = told.deciding;
  return [
    told.verdict === "allow" && !told.stopped_by && h("p", {}, "The rules in force would allow it."),
    told.other_rules && h("p", {}, "The rules have changed since. This is what the present ones say."),
    facts([
      ["Stopped by", told.stopped_by],
      ["Rule", rule && `${rule.kind} ${rule.rule} (${rule.rule_at})`],
      ["Its purpose", rule?.description],
      ["Its owner", rule && [rule.owner, rule.ticket].filter(Boolean).join(", ")],
    ]),
    ...(told.near_misses ?? []).map((miss) => h("p", {}, `Near: ${miss.kind} ${miss.rule}: ${miss.why.join("; ")}`)),
    ...(told.remedies ?? []).flatMap(({ what, hcl }) => [h("p", {}, what), hcl && h("pre", { class: "whole" }, hcl)]),
    told.grant &&
      box &&
      state.role === "admin" &&
      h("div", { class: "ends" }, h("code", {}, granted(told.grant)), grantButton(box, told.grant)),
  ];
}

/** @param {Flow} flow @param {State} state */
export function explanation(flow, state) {
  const element = h("section", { class: "explanation", "aria-label": "Explanation" }, "Loading the explanation…");
  get(route("flows", flow.id, "explanation")).then(
    (told) => fill(element, ...parts(told, flow, state)),
    (error) => fill(element, `There is no explanation: ${explain(error)}.`),
  );
  return element;
}
