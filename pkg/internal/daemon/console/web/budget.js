// A budget, as a gauge.

/** @import { Budget } from "./api.js" */
import { h } from "./dom.js";
import { number, period } from "./words.js";

const NEARLY = 0.8;

/** @param {Budget} budget */
export const used = ({ spent, limit }) => (limit > 0 ? spent / limit : 1);

/** @param {Budget} budget @param {string} [owner] */
export function gauge(budget, owner) {
  const share = Math.min(used(budget), 1);
  const percent = `${Math.floor(100 * share)}`;
  const level = h("i", { class: share === 1 ? "deny" : share >= NEARLY ? "hold" : "allow" });
  level.style.width = `${100 * share}%`;
  const amount = `${number(budget.spent)} of ${number(budget.limit)}${budget.per ? ` per ${period(budget.per)}` : ""}`;
  return h(
    "div",
    { class: "gauge" },
    h("div", { class: "ends" }, h("b", { class: "line" }, budget.id), `${percent}%`),
    h("div", { role: "meter", "aria-label": budget.id, "aria-valuenow": percent, "aria-valuetext": amount }, level),
    h("div", { class: "ends quiet" }, h("span", {}, amount), budget.shared ? "shared" : owner && h("code", {}, owner)),
  );
}
