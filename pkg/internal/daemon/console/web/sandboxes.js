// The table of sandboxes, where credentials are revoked and restored.

/** @import { Sandbox, State } from "./types.js" */
import { gauge } from "./budget.js";
import { credentialLine } from "./controls.js";
import { find, h, keep, part, say } from "./dom.js";
import { number, timeLeft } from "./words.js";

const SHOWN = 200;

const rows = part("sandbox-rows");
const search = find("sandbox-search", HTMLInputElement);

/** @param {Sandbox} box @param {State} state */
function row(box, state) {
  const link = { href: `#sandbox?${new URLSearchParams({ id: box.id })}`, "data-focus": box.id };
  const tone = box.cut_off ? "deny" : box.state === "running" ? "allow" : "quiet";
  const end = box.expires ? `ends in ${timeLeft(box.expires)}` : "until removed";
  const marks = [
    ...(box.labels ?? []).map((label) => h("span", { class: "chip flag" }, label)),
    ...Object.entries(box.tags ?? {}).map(([key, value]) => h("span", { class: "chip" }, `${key}=${value}`)),
  ];
  return h(
    "tr",
    {},
    h(
      "td",
      {},
      h("a", link, h("code", {}, box.name ? `${box.name} (${box.id})` : box.id)),
      h(
        "div",
        { class: "quiet" },
        h("span", { class: `state ${tone}` }, box.cut_off ? "cut off" : box.state),
        " · ",
        end,
      ),
      h("div", { class: "line quiet" }, [box.owner, box.driver, box.image].filter(Boolean).join(" · ")),
    ),
    h("td", {}, h("b", { class: "line" }, box.policy), h("div", { class: "marks" }, ...marks)),
    h("td", {}, ...(box.credentials ?? []).map((credential) => credentialLine(box.id, credential, state))),
    h("td", {}, ...(box.budgets ?? []).map((budget) => gauge(budget))),
  );
}

/** @param {Sandbox} box */
const searchable = ({ id, name, owner, state, policy, image, labels = [], tags = {}, credentials = [] }) =>
  [
    id,
    name,
    owner,
    state,
    policy,
    image,
    ...labels,
    ...Object.entries(tags).map((tag) => tag.join("=")),
    ...credentials.map((c) => c.name),
  ].join(" ");

/** @param {State} state */
export function draw(state) {
  const { sandboxes } = state;
  if (!sandboxes) return say(part("sandbox-note"), "Loading…");
  const text = search.value.trim().toLowerCase();
  const found = sandboxes.filter((box) => searchable(box).toLowerCase().includes(text));
  keep(
    rows,
    found.slice(0, SHOWN),
    (box) => box.id,
    (box) => row(box, state),
    true,
  );

  const none = sandboxes.length > 0 ? "No sandbox matches." : "There is no sandbox. Start one with weir create.";
  const more = found.length > SHOWN ? `${SHOWN} of ${number(found.length)} are shown. Search to find the others.` : "";
  say(part("sandbox-note"), found.length > 0 ? more : none);
}
