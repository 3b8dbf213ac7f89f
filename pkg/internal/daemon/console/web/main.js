// Signs in, asks the daemon for its state, and draws the view that the address names.

/** @import { Caller, State } from "./types.js" */
import * as api from "./api.js";
import { revokedEverywhere } from "./controls.js";
import { find, keep, part, say } from "./dom.js";
import * as flows from "./flows.js";
import * as held from "./held.js";
import * as overview from "./overview.js";
import * as rules from "./rules.js";
import * as sandbox from "./sandbox.js";
import * as sandboxes from "./sandboxes.js";

/**
 * @typedef {object} View
 * @property {(state: State) => void} draw
 * @property {(filter: URLSearchParams) => void} [enter]
 * @property {() => void} [leave]
 */

/** @type {Map<string, View>} */
const VIEWS = new Map(Object.entries({ overview, flows, sandboxes, sandbox, rules }));
const POLL = 1000;
const FRAME = 250;
const THEME_KEY = "weir.theme";
const ENDED_KEY = "weir.ended";

/** @type {State} */
const state = { role: "viewer", approvals: [] };
/** @type {View | undefined} */
let current;

/** Loading the page anew leaves nothing of what was shown. @param {string} why */
function signOut(why) {
  api.token.forget();
  sessionStorage.setItem(ENDED_KEY, why);
  location.reload();
}

/** A browser has few connections to one host, so only the view that is seen follows the flow log. */
function route() {
  const [wanted, filter] = location.hash.slice(1).split("?");
  const name = VIEWS.has(wanted) ? wanted : "overview";
  current = VIEWS.get(name);
  for (const [other, view] of VIEWS) {
    part(other).hidden = view !== current;
    if (view === current && !document.hidden) view.enter?.(new URLSearchParams(filter));
    else view.leave?.();
  }
  for (const link of document.querySelectorAll("nav a"))
    link.ariaCurrent = link.getAttribute("href") === `#${name}` ? "page" : null;
}

function draw() {
  if (!document.hidden) current?.draw(state);
  keep(part("revoked"), state.appliance?.revoked ?? [], String, (name) => revokedEverywhere(name, state));
  held.draw(state);
}

async function refresh() {
  state.approvals = await api.approvals();
  let name = "Connected";
  if (state.role !== "approver") {
    if (document.hidden) return;
    const [appliance, boxes] = await Promise.all([api.appliance(), api.sandboxes()]);
    [state.appliance, state.sandboxes] = [appliance, boxes];
    name = appliance.name;
    part("node").title = `Weir ${appliance.version}, rules ${appliance.rules_hash}`;
  }
  say(part("node"), name);
}

/** @param {KeyboardEvent} event */
function shortcut(event) {
  const typing = event.target instanceof Element && event.target.closest("input, select, dialog");
  if (typing || event.ctrlKey || event.metaKey || event.altKey) return;
  const target = [...document.querySelectorAll("[aria-keyshortcuts]")].find(
    (element) => element.ariaKeyShortcuts === event.key && element.checkVisibility(),
  );
  if (!(target instanceof HTMLElement)) return;
  event.preventDefault();
  target.focus();
  target.click();
}

/** @param {Caller} caller */
async function run({ actor, role }) {
  if (!part("app").hidden) return;
  state.role = role;
  part("gate").remove();
  part("app").hidden = false;
  part("app").className = role;
  say(part("caller"), `${actor.replace(/^token:/, "")} · ${role}`);
  part("sign-out").addEventListener("click", () => signOut(""));
  addEventListener("keydown", shortcut);
  if (role !== "approver") {
    const turn = () => {
      route();
      draw();
    };
    addEventListener("hashchange", turn);
    document.addEventListener("visibilitychange", turn);
    route();
  }
  setInterval(draw, FRAME);

  for (; ; await api.sleep(POLL)) {
    let trouble = "";
    try {
      await refresh();
    } catch (error) {
      if (error instanceof api.Failure && error.status === 401) return signOut(`Signed out: ${error.message}.`);
      trouble = `What you see is out of date: ${api.explain(error)}. Trying again.`;
    }
    say(part("trouble"), trouble);
    part("node").className = trouble ? "state deny" : "state allow";
    part("held").ariaBusy &&= trouble ? "true" : null;
    draw();
  }
}

/** @param {string} problem */
function askForToken(problem) {
  part("gate").hidden = false;
  say(part("token-problem"), problem);
  find("token", HTMLInputElement).select();
  part("token").focus();
}

let retry = 0;

/** Only the daemon's own refusal discards a token. */
function signIn() {
  clearTimeout(retry);
  api.caller().then(run, (error) => {
    if (error instanceof api.Failure && error.status === 401) {
      api.token.forget();
      return askForToken(`Cannot sign in: ${error.message}.`);
    }
    part("gate").hidden = false;
    say(part("token-problem"), `Cannot sign in: ${api.explain(error)}. Trying again.`);
    retry = setTimeout(signIn, 2 * POLL);
  });
}

const theme = find("theme", HTMLSelectElement);
theme.value = localStorage.getItem(THEME_KEY) ?? "";
document.documentElement.style.colorScheme = theme.value;
theme.addEventListener("change", () => {
  localStorage.setItem(THEME_KEY, theme.value);
  document.documentElement.style.colorScheme = theme.value;
});

part("sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  const secret = find("token", HTMLInputElement).value.trim();
  if (!/^[!-~]+$/.test(secret)) return askForToken("That is not a token.");
  api.token.set(secret);
  signIn();
});

if (api.token.get()) signIn();
else askForToken(sessionStorage.getItem(ENDED_KEY) ?? "");
sessionStorage.removeItem(ENDED_KEY);
