// The table of sandboxes, where credentials are revoked and restored.

/** @import { Credential, Sandbox } from "./api.js" */
import { explain, post } from "./api.js";
import { gauge } from "./budget.js";
import { button, dialog, find, h, keep, notify, part, say } from "./dom.js";
import { number, timeLeft } from "./words.js";

const SHOWN = 200;

const rows = part("sandbox-rows");
const search = find("sandbox-search", HTMLInputElement);

/** @param {string} done @param {string[]} route */
function change(done, ...route) {
  post(...route).then(
    () => notify(done),
    (error) => notify(`That failed: ${explain(error)}.`, true),
  );
}

/** @param {string} id @param {string} name */
function confirmRevoke(id, name) {
  const everywhere = () => change(`Revoked ${name} in every sandbox.`, "credentials", name, "revoke");
  const here = () => change(`Revoked ${name} in ${id}.`, "sandboxes", id, "credentials", name, "revoke");
  dialog(
    `Revoke ${name}?`,
    h("p", {}, `From now on, Weir refuses each use of it by ${id}, on open connections too. You can restore it later.`),
    button({ class: "danger" }, everywhere, "Revoke in every sandbox"),
    button({ class: "danger primary" }, here, "Revoke"),
  );
}

/** @param {string} id @param {string} name */
function confirmRestore(id, name) {
  const restore = () => change(`Restored ${name} in ${id}.`, "sandboxes", id, "credentials", name, "restore");
  dialog(
    `Restore ${name}?`,
    h("p", {}, `${id} can then use it again.`),
    button({ class: "primary" }, restore, "Restore"),
  );
}

/** @param {string} id @param {Credential} credential @param {boolean} mayChange */
function credentialLine(id, { name, type, revoked }, mayChange) {
  const [verb, confirm] = revoked ? ["Restore", confirmRestore] : ["Revoke", confirmRevoke];
  const attributes = { class: "small", "aria-label": `${verb} ${name} in ${id}`, "data-focus": `${id}/${name}` };
  return h(
    "div",
    { class: "ends" },
    h(
      "span",
      { class: "line" },
      name,
      " ",
      h("span", { class: revoked ? "chip deny" : "quiet" }, revoked ? "Revoked" : type),
    ),
    mayChange && button(attributes, () => confirm(id, name), verb),
  );
}

/** @param {Sandbox} box @param {boolean} mayChange */
function row(box, mayChange) {
  const link = {
    href: `#flows?${new URLSearchParams({ sandbox: box.id })}`,
    title: "Show its flows",
    "data-focus": box.id,
  };
  const tone = box.cut_off ? "deny" : box.state === "running" ? "allow" : "quiet";
  const end = box.expires ? h("span", {}, "ends in ", h("time", { datetime: box.expires })) : "until removed";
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
      h("div", { class: "line quiet" }, [box.driver, box.image].filter(Boolean).join(" · ")),
    ),
    h("td", {}, h("b", { class: "line" }, box.policy), h("div", { class: "marks" }, ...marks)),
    h("td", {}, ...(box.credentials ?? []).map((credential) => credentialLine(box.id, credential, mayChange))),
    h("td", {}, ...(box.budgets ?? []).map((budget) => gauge(budget))),
  );
}

/** @param {Sandbox} box */
const searchable = ({ id, state, policy, image, labels = [], tags = {}, credentials = [] }) =>
  [
    id,
    state,
    policy,
    image,
    ...labels,
    ...Object.entries(tags).map((tag) => tag.join("=")),
    ...credentials.map((c) => c.name),
  ].join(" ");

/** @param {Sandbox[]} sandboxes @param {boolean} mayChange */
export function draw(sandboxes, mayChange) {
  const text = search.value.trim().toLowerCase();
  const found = sandboxes.filter((box) => searchable(box).toLowerCase().includes(text));
  keep(rows, found.slice(0, SHOWN), JSON.stringify, (box) => row(box, mayChange));
  for (const time of rows.querySelectorAll("time")) say(time, timeLeft(time.dateTime));

  const none = sandboxes.length > 0 ? "No sandbox matches." : "There is no sandbox. Start one with weir create.";
  const more = found.length > SHOWN ? `${SHOWN} of ${number(found.length)} are shown. Search to find the others.` : "";
  say(part("sandbox-note"), found.length > 0 ? more : none);
}
