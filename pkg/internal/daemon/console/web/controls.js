// What can be done to a sandbox, each behind a question.

/** @import { Change } from "./change.js" */
/** @import { Credential, Grant, GrantSpec, Sandbox, State } from "./types.js" */
import { appliance, route, sandboxes } from "./api.js";
import { attempt } from "./change.js";
import { button, dialog, h } from "./dom.js";
import { granted } from "./words.js";

const GRANT_MINUTES = 15;

/** A developer may take away from their own sandbox, and only an admin may give. @param {State} state */
export const mayTighten = ({ role }) => role === "admin" || role === "developer";

/** @param {string} id @param {(box: Sandbox | undefined) => unknown} test */
const holds = (id, test) => async () => Boolean(test((await sandboxes()).find((box) => box.id === id)));

/** @param {string} label @param {string} style @param {Change} change */
const offer = (label, style, change) => button({ class: style }, () => attempt(change), label);

/** @param {string} name @param {boolean} revoke @param {string} [id] Without it, for the whole node. @returns {Change} */
function revocation(name, revoke, id) {
  const where = `${name} in ${id ?? "every sandbox"}`;
  return {
    what: `${revoke ? "Revoking" : "Restoring"} ${where}`,
    done: `${revoke ? "Revoked" : "Restored"} ${where}.`,
    path: route(...(id ? ["sandboxes", id] : []), "credentials", name, revoke ? "revoke" : "restore"),
    happened: id
      ? holds(id, (box) => box?.credentials?.some((c) => c.name === name && Boolean(c.revoked) === revoke))
      : async () => Boolean((await appliance()).revoked?.includes(name)) === revoke,
  };
}

/** @param {string} id @param {string} name @param {State} state */
const confirmRevoke = (id, name, { role }) =>
  dialog(
    `Revoke ${name}?`,
    h("p", {}, `From now on, Weir refuses each use of it by ${id}, on open connections too. An admin can restore it.`),
    role === "admin" && offer("Revoke in every sandbox", "danger", revocation(name, true)),
    offer("Revoke", "danger primary", revocation(name, true, id)),
  );

/** @param {string} id @param {string} name @param {State} state */
function confirmRestore(id, name, state) {
  const everywhere = state.appliance?.revoked?.includes(name);
  dialog(
    `Restore ${name}?`,
    h(
      "p",
      {},
      `${id} can then use it again.`,
      everywhere && " It stays revoked in the others, and in each new sandbox.",
    ),
    everywhere && offer("Restore in every sandbox", "", revocation(name, false)),
    offer("Restore", "primary", revocation(name, false, id)),
  );
}

/** Says that a credential is revoked on the whole node. @param {string} name @param {State} state */
export function revokedEverywhere(name, { role }) {
  const confirm = () =>
    dialog(
      `Restore ${name} in every sandbox?`,
      h("p", {}, "Each sandbox whose policy has it can then use it again, and so can new ones."),
      offer("Restore in every sandbox", "primary", revocation(name, false)),
    );
  return h(
    "li",
    { class: "panel bar deny" },
    h("p", {}, h("b", {}, name), " is revoked on the whole node: new sandboxes start without it."),
    role === "admin" && button({ "aria-label": `Restore ${name} everywhere` }, confirm, "Restore"),
  );
}

/** @param {string} id @param {Credential} credential @param {State} state */
export function credentialLine(id, { name, type, revoked }, state) {
  const [verb, confirm] = revoked ? ["Restore", confirmRestore] : ["Revoke", confirmRevoke];
  const attributes = { class: "small", "aria-label": `${verb} ${name} in ${id}`, "data-focus": `${id}/${name}` };
  return h(
    "div",
    { class: "credential" },
    h("span", { class: "line", title: name }, name),
    h("span", { class: revoked ? "chip deny" : "quiet" }, revoked ? "Revoked" : type),
    (revoked ? state.role === "admin" : mayTighten(state)) && button(attributes, () => confirm(id, name, state), verb),
  );
}

/** Cutting off, its undoing, and removal. @param {Sandbox} box @param {State} state */
export function sandboxButtons({ id, cut_off }, state) {
  /** @param {string} label @param {string} effect @param {Change} change */
  const asking = (label, effect, change) =>
    button(
      { "aria-label": `${label} ${id}`, "data-focus": label === "Remove" ? "remove" : "network" },
      () => dialog(`${label} ${id}?`, h("p", {}, effect), offer(label, "danger primary", change)),
      label,
    );
  const network = cut_off
    ? asking("Reconnect", "Its policy then applies again.", {
        what: `Reconnecting ${id}`,
        done: `Reconnected ${id}.`,
        path: route("sandboxes", id, "reconnect"),
        happened: holds(id, (box) => box && !box.cut_off),
      })
    : asking("Cut off", "Weir ends its open flows and refuses new ones. It keeps running.", {
        what: `Cutting off ${id}`,
        done: `Cut off ${id}.`,
        path: route("sandboxes", id, "cutoff"),
        happened: holds(id, (box) => box?.cut_off),
      });
  const removal = asking("Remove", "Its commands are killed. Only its workspace and its volumes are kept.", {
    what: `Removing ${id}`,
    done: `Removed ${id}.`,
    method: "DELETE",
    path: route("sandboxes", id),
    happened: holds(id, (box) => !box),
  });
  return mayTighten(state) ? [(!cut_off || state.role === "admin") && network, removal] : [];
}

/** @param {Sandbox} box @param {GrantSpec} spec */
export function grantButton({ id, grants = [] }, spec) {
  /** @param {Grant} grant */
  const isNew = (grant) => granted(grant) === granted(spec) && !grants.some((old) => old.id === grant.id);
  return offer(`Allow for ${GRANT_MINUTES} minutes`, "primary", {
    what: `Allowing ${granted(spec)}`,
    done: `${id} may reach ${granted(spec)} for ${GRANT_MINUTES} minutes.`,
    path: route("sandboxes", id, "grants"),
    body: { ...spec, for: `${GRANT_MINUTES}m` },
    happened: holds(id, (box) => box?.grants?.some(isNew)),
  });
}

/** @param {string} id @param {Grant} grant */
export function endGrantButton(id, grant) {
  const ending = offer("End", "danger primary", {
    what: `Ending the grant for ${granted(grant)}`,
    done: `Ended the grant for ${granted(grant)}.`,
    method: "DELETE",
    path: route("grants", grant.id),
    happened: holds(id, (box) => !box?.grants?.some((other) => other.id === grant.id)),
  });
  const confirm = () => dialog("End this grant?", h("p", {}, granted(grant)), ending);
  return button({ class: "small", "aria-label": `End grant ${grant.id}` }, confirm, "End");
}
