// A budget, as a gauge.

/** @import { Budget } from "./types.js" */
import { h } from "./dom.js";
import { amount, period } from "./words.js";

const NEARLY = 0.8;

/** @param {Budget} budget */
export const used = ({ spent, limit }) => (limit > 0 ? spent / limit : 1);

/** @param {Budget} budget @param {string} [owner] */
export function gauge(budget, owner) {
  const share = Math.min(used(budget), 1);
  // 100% is kept for a budget that is spent.
  const percent = `${Math.min(Math.round(100 * share), share < 1 ? 99 : 100)}`;
  const level = h("i", { class: share === 1 ? "deny" : share >= NEARLY ? "hold" : "allow" });
  level.style.width = `${100 * share}%`;
  const per = budget.per ? ` per ${period(budget.per)}` : "";
  const spent = `${amount(budget.spent, budget.meter)} of ${amount(budget.limit, budget.meter)}${per}`;
  return h(
    "div",
    { class: "gauge" },
    h("div", { class: "ends" }, h("b", { class: "line" }, budget.id), `${percent}%`),
    h("div", { role: "meter", "aria-label": budget.id, "aria-valuenow": percent, "aria-valuetext": spent }, level),
    h("div", { class: "ends quiet" }, h("span", {}, spent), budget.shared ? "shared" : owner && h("code", {}, owner)),
  );
}
