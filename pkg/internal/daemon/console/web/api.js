// The control API.

/** @import { Appliance, Approval, Caller, Flow, Sandbox } from "./types.js" */

const TOKEN_KEY = "weir.token";
const CALL_TIMEOUT = 15_000;
const RETRY = 2000;
const REREAD = 5000;

/** How far the daemon's clock is ahead of the browser's. */
let skew = 0;

/** The daemon's time, by which it stamps flows and ends holds. */
export const now = () => Date.now() + skew;

/** The token stays in this tab, and no request carries it unasked, as a cookie would be. */
export const token = {
  get: () => sessionStorage.getItem(TOKEN_KEY),
  /** @param {string} secret */
  set: (secret) => sessionStorage.setItem(TOKEN_KEY, secret),
  forget: () => sessionStorage.removeItem(TOKEN_KEY),
};

/** An answer of the daemon's that is no success. */
export class Failure extends Error {
  /** @param {number} status @param {string} detail */
  constructor(status, detail) {
    super(detail);
    this.status = status;
  }
}

/** @param {unknown} error */
export const explain = (error) => (error instanceof Failure ? error.message : "the daemon cannot be reached");

/** @param {string[]} parts */
export const route = (...parts) => parts.map(encodeURIComponent).join("/");

/** @param {string} method @param {string} path @param {AbortSignal} [signal] @param {object} [body] */
export async function send(method, path, signal, body) {
  const headers = { Authorization: `Bearer ${token.get()}`, ...(body && { "Content-Type": "application/json" }) };
  const reply = await fetch(`../v1/${path}`, { method, signal, headers, body: body && JSON.stringify(body) });
  // Date has whole seconds: a smaller difference says nothing.
  const ahead = Date.parse(reply.headers.get("Date") ?? "") + 500 - Date.now();
  skew = Math.abs(ahead) > 2000 ? ahead : 0;
  if (!reply.ok) {
    const problem = await reply.json().catch(() => ({}));
    throw new Failure(reply.status, problem.detail ?? `the daemon answered ${reply.status}`);
  }
  return reply;
}

/** @param {string} path */
export const get = async (path) => (await send("GET", path, AbortSignal.timeout(CALL_TIMEOUT))).json();

/** Reads records that are in the log already. @param {URLSearchParams} query @param {AbortSignal} signal @returns {Promise<Flow[]>} */
export async function history(query, signal) {
  const text = await (await send("GET", `flows?${query}`, signal)).text();
  return text.split("\n").flatMap((line) => (line ? [JSON.parse(line)] : []));
}

/** @returns {Promise<Caller>} */
export const caller = () => get("whoami");
/** @returns {Promise<Appliance>} */
export const appliance = () => get("node");
/** @returns {Promise<Sandbox[]>} */
export const sandboxes = async () => (await get("sandboxes")) ?? [];
/** @returns {Promise<Approval[]>} */
export const approvals = async () => (await get("approvals")) ?? [];

/** @param {number} milliseconds @returns {Promise<void>} */
export const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

/**
 * An answer that is asked for again now and then, for as long as it is read.
 * @template T
 */
export class Reading {
  trouble = "";
  /** @type {T | undefined} */
  #value;
  #due = 0;
  #path;

  /** @param {string} path */
  constructor(path) {
    this.#path = path;
  }

  read() {
    if (performance.now() >= this.#due) this.#renew();
    return this.#value;
  }

  async #renew() {
    const began = performance.now();
    this.#due = Infinity;
    try {
      this.#value = await (await send("GET", this.#path)).json();
      this.trouble = "";
    } catch (error) {
      this.trouble = `This cannot be read: ${explain(error)}.`;
    }
    // An answer that costs the daemon much is asked for less often.
    this.#due = performance.now() + Math.max(REREAD, 10 * (performance.now() - began));
  }
}

/** A reader of the flow log that goes on where it stopped, through pauses and restarts of the daemon. */
export class Follower {
  /** What is wrong with the stream, if anything. */
  trouble = "";
  #after = 0;
  /** @type {AbortController | undefined} */
  #running;
  #query;
  #each;

  /** @param {URLSearchParams} query @param {(flow: Flow) => void} each */
  constructor(query, each) {
    this.#query = query;
    this.#each = each;
  }

  async start() {
    if (this.#running) return;
    this.#running = new AbortController();
    for (const { signal } = this.#running; !signal.aborted; await sleep(RETRY)) {
      await this.#read(signal).catch((error) => {
        if (!signal.aborted) this.trouble = `The flow log has stopped: ${explain(error)}.`;
      });
    }
  }

  stop() {
    this.#running?.abort();
    this.#running = undefined;
  }

  /** @param {AbortSignal} signal */
  async #read(signal) {
    const { body } = await send("GET", `flows?follow=true&after=${this.#after}&${this.#query}`, signal);
    this.trouble = "";
    const reader = body?.pipeThrough(new TextDecoderStream()).getReader();
    for (let rest = ""; reader; ) {
      const { value, done } = await reader.read();
      if (done || signal.aborted) return;
      const lines = (rest + value).split("\n");
      rest = lines.pop() ?? "";
      for (const line of lines) {
        /** @type {Flow} */
        const flow = JSON.parse(line);
        this.#after = flow.seq;
        this.#each(flow);
      }
    }
  }
}
