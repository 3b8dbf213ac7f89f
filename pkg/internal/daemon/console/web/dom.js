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

/** @type {WeakMap<Element, string>} */
const keys = new WeakMap();

/**
 * Makes a parent hold one element for each item. One whose key is unchanged is
 * kept, and with it the focus, the selection and whatever was unfolded.
 * @template T
 * @param {Element} parent @param {T[]} items @param {(item: T) => string} keyOf @param {(item: T) => Element} make
 */
export function keep(parent, items, keyOf, make) {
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
    keys.set(element, key);
    if (element === next) next = element.nextElementSibling;
    else parent.insertBefore(element, next);
  }
  // An element that was made anew hands the focus to its like.
  const heir = focused && parent.querySelector(`[data-focus="${CSS.escape(focused)}"]`);
  if (heir instanceof HTMLElement) heir.focus({ preventScroll: true });
}

/** Opens the dialog. Any button in it closes it. @param {string} title @param {Child} content @param {Child[]} actions */
export function dialog(title, content, ...actions) {
  const element = find("dialog", HTMLDialogElement);
  const close = h("button", { type: "button", autofocus: "" }, actions.length > 0 ? "Cancel" : "Close");
  const row = h("div", { class: "actions" }, close, ...actions);
  row.addEventListener("click", (event) => event.target instanceof HTMLButtonElement && element.close());
  fill(element, h("h2", { id: "dialog-title" }, title), h("div", { class: "content", tabindex: "0" }, content), row);
  element.showModal();
}

let noticeTimer = 0;

/** Says for a while how an action went. @param {string} text */
export function notify(text, failed = false) {
  const notice = part("notice");
  fill(notice, text).classList.toggle("failed", failed);
  clearTimeout(noticeTimer);
  noticeTimer = setTimeout(() => fill(notice), failed ? 12_000 : 4000);
}
