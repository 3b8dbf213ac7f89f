// Has the daemon change something, and says truly what came of it.

import { explain, Failure, send, sleep } from "./api.js";
import { notify } from "./dom.js";

/** After how long without an answer the outcome is called unknown. */
const PATIENCE = 3000;
const RECHECK = 2000;

/**
 * @typedef {object} Change
 * @property {string} what Names it, as in "Revoking stripe".
 * @property {string} done What to say once it has happened.
 * @property {string} path
 * @property {string} [method]
 * @property {object} [body]
 * @property {() => Promise<boolean | string>} happened Asks the daemon. A string says what happened in its place.
 */

/** It asks twice, since the change may be waiting in the daemon beside the question. @param {Change} change */
async function settle({ happened }) {
  for (let noes = 0; ; await sleep(RECHECK)) {
    const outcome = await happened().catch(() => undefined);
    if (outcome || (outcome === false && ++noes === 2)) return outcome;
  }
}

/** Returns whether the matter is closed. @param {Change} change */
export async function attempt(change) {
  const tell = notify();
  const unknown = () => tell(`${change.what}: no answer yet, so the outcome is unknown.`, "unknown");
  const timer = setTimeout(unknown, PATIENCE);
  /** @type {boolean | string} */
  let outcome = true;
  let why = "it did not take effect";
  try {
    // With no timeout: giving up would not take the request back.
    await send(change.method ?? "POST", change.path, undefined, change.body);
  } catch (error) {
    if (error instanceof Failure) why = explain(error);
    if (error instanceof Failure && error.status < 500) {
      outcome = error.status === 404 && (await change.happened().catch(() => false));
    } else {
      unknown();
      outcome = await settle(change);
    }
  }
  clearTimeout(timer);
  if (outcome === true) tell(change.done, "done");
  else tell(`${change.what} failed: ${outcome || why}.`, "failed");
  return outcome !== false;
}
