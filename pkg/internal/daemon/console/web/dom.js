// The one way by which data reaches the page. It makes text nodes, never markup.

/** @typedef {Node | string | false | undefined} Child */

/** What would not show, or would reorder the text around it. */
const UNSEEN = /(?![\n\t])[\p{Cc}\p{Cf}\p{Zl}\p{Zp}\p{Default_Ignorable_Code_Point}]/gu;

/** @param {string} text */
const visible = (text) => text.replace(UNSEEN, (c) => `\\u{${c.codePointAt(0)?.toString(16)}}`);

/**
 * Replaces what an element holds.
 * @template {Element} T
 * @param {T} element @param {Child[]} children
 */
export function fill(element, ...children) {
  element.replaceChildren(...children.flatMap((c) => (c ? [typeof c === "string" ? visible(c) : c] : [])));
  return element;
}

/**
 * Sets an element's text. Text that is the same is left alone, so that it is not announced again.
 * @param {Element} element @param {string} text
 */
export function say(element, text) {
  if (element.textContent !== visible(text)) fill(element, text);
}

/**
 * @template {keyof HTMLElementTagNameMap} K
 * @param {K} tag @param {Record<string, string>} attributes @param {Child[]} children
 */
export function h(tag, attributes, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, visible(value));
  return fill(element, ...children);
}

/** @param {Record<string, string>} attributes @param {() => unknown} pressed @param {Child[]} children */
export function button(attributes, pressed, ...children) {
  const element = h("button", { type: "button", ...attributes }, ...children);
  element.addEventListener("click", pressed);
  return element;
}

/** @param {[string, Child][]} pairs Those without a value are left out. */
export const facts = (pairs) =>
  h(
    "dl",
    { class: "facts" },
    ...pairs.flatMap(([name, value]) => (value ? [h("dt", {}, name), h("dd", {}, value)] : [])),
  );

/**
 * @template {HTMLElement} T
 * @param {string} id @param {new () => T} type
 */
export function find(id, type) {
  const element = document.getElementById(id);
  if (!(element instanceof type)) throw new Error(`the page lacks #${id}`);
  return element;
}

/** @param {string} id */
export const part = (id) => find(id, HTMLElement);

/**
 * Makes a node look like another, and replaces as little as it can: a click is lost if its button is replaced
 * between the press and the release. A button's attributes must tell what it does, since it keeps its listener.
 * @param {ChildNode} old @param {ChildNode} fresh
 */
function patch(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  const alike = old instanceof HTMLElement && fresh instanceof HTMLElement && old.tagName === fresh.tagName;
  if (!alike || old instanceof HTMLButtonElement) return old.replaceWith(fresh);
  for (const { name } of [...old.attributes]) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) {
    if (name === "style") old.style.cssText = value;
    else old.setAttribute(name, value);
  }
  const [olds, news] = [[...old.childNodes], [...fresh.childNodes]];
  for (const [i, child] of news.entries()) olds[i] ? patch(olds[i], child) : old.append(child);
  for (const child of olds.slice(news.length)) child.remove();
}

/** @type {WeakMap<Element, string>} */
const keys = new WeakMap();

/**
 * Makes a parent hold one element for each item. One whose key is unchanged is
 * kept, and with it the focus, the selection and whatever was unfolded. With live, it is brought up to date.
 * @template T
 * @param {Element} parent @param {T[]} items @param {(item: T) => string} keyOf @param {(item: T) => Element} make
 */
export function keep(parent, items, keyOf, make, live = false) {
  const focused = parent.contains(document.activeElement) && document.activeElement?.getAttribute("data-focus");
  const wanted = new Map(items.map((item) => [keyOf(item), item]));
  const kept = new Map();
  for (const child of [...parent.children]) {
    const key = keys.get(child) ?? "";
    if (wanted.has(key)) kept.set(key, child);
    else child.remove();
  }
  let next = parent.firstElementChild;
  for (const [key, item] of wanted) {
    const element = kept.get(key) ?? make(item);
    if (live && kept.has(key)) patch(element, make(item));
    keys.set(element, key);
    if (element === next) next = element.nextElementSibling;
    else parent.insertBefore(element, next);
  }
  // An element that was made anew hands the focus to its like.
  const heir = focused && parent.querySelector(`[data-focus="${CSS.escape(focused)}"]`);
  if (heir instanceof HTMLElement) heir.focus({ preventScroll: true });
}

/** Makes a parent hold these parts, which their labels tell apart. @param {Element} parent @param {Child[]} parts */
export function show(parent, parts) {
  const elements = parts.filter((part) => part instanceof Element);
  keep(
    parent,
    elements,
    (element) => element.ariaLabel ?? "",
    (element) => element,
    true,
  );
}

const TABLE_ROWS = 200;

/**
 * A panel with a table, unless there is nothing to list.
 * @template T
 * @param {string} title @param {string[]} header @param {T[] | undefined} items @param {(item: T) => Child[]} cells
 */
export function table(title, header, items, cells) {
  if (!items?.length) return undefined;
  const rows = items
    .slice(0, TABLE_ROWS)
    .map((item) => h("tr", {}, ...cells(item).map((cell, i) => h("td", i ? { "data-label": header[i] } : {}, cell))));
  const head = h("thead", {}, h("tr", {}, ...header.map((name) => h("th", {}, name))));
  return h(
    "section",
    { class: "panel", "aria-label": title },
    h("div", { class: "bar" }, h("h3", {}, title)),
    h("table", { class: "plain" }, header.length > 1 && head, h("tbody", {}, ...rows)),
    items.length > TABLE_ROWS && h("p", { class: "note" }, `${TABLE_ROWS} of ${items.length} are shown.`),
  );
}

const modal = find("dialog", HTMLDialogElement);
// The second half of the double click that opened it must not answer it.
modal.addEventListener("click", (event) => event.detail > 1 && event.stopPropagation(), { capture: true });
modal.addEventListener("click", ({ target }) => target instanceof HTMLButtonElement && modal.close());
addEventListener("hashchange", () => modal.close());

/** Opens the dialog. Any button in it closes it. @param {string} title @param {Child} content @param {Child[]} actions */
export function dialog(title, content, ...actions) {
  const close = h("button", { type: "button", autofocus: "" }, actions.length > 0 ? "Cancel" : "Close");
  const row = h("div", { class: "actions" }, close, ...actions);
  fill(modal, h("h2", { id: "dialog-title" }, title), h("div", { class: "content", tabindex: "0" }, content), row);
  modal.showModal();
}

/** Returns a function that says how one action stands. What is unknown stays until it is known. */
export function notify() {
  const notice = h("p", {});
  /** @param {string} text @param {"done" | "failed" | "unknown"} state */
  return (text, state) => {
    fill(notice, text).className = state;
    part("notices").append(notice);
    if (state !== "unknown") setTimeout(() => notice.remove(), state === "failed" ? 12_000 : 6000);
  };
}
