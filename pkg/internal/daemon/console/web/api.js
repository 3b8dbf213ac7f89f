// The control API, and those parts of its types that the console reads.

/**
 * @typedef {{actor: string, role: "admin" | "approver" | "viewer" | "developer"}} Caller
 * @typedef {{name: string, version: string, rules_hash: string}} Appliance
 * @typedef {{id: string, limit: number, spent: number, per?: string, shared?: boolean}} Budget
 * @typedef {{name: string, type: string, revoked?: boolean}} Credential
 *
 * @typedef {{
 *   id: string, name?: string, state: string, policy: string, driver: string, image: string, lineage: string,
 *   expires?: string, cut_off?: boolean, tags?: Record<string, string>, labels?: string[],
 *   credentials?: Credential[], budgets?: Budget[],
 * }} Sandbox
 *
 * @typedef {{
 *   id: string, sandbox: string, policy: string, rule: string, rule_at: string, expires: string,
 *   protocol: string, host: string, port: number, summary: string, method?: string, path?: string, query?: string,
 *   headers?: Record<string, string[]>, body?: string, truncated?: boolean, credentials?: string[],
 * }} Approval
 *
 * @typedef {{
 *   id: string, seq: number, time: string, kind: string, verdict: string, sandbox?: string,
 *   reason?: string, rule?: string, detail?: string, open?: boolean, count?: number,
 *   protocol?: string, dst_host?: string, dst_ip?: string, dst_port?: number,
 *   method?: string, path?: string, status?: number, credentials?: string[], bytes_out?: number, bytes_in?: number,
 *   qtype?: string, statement?: string, syscall?: string, args?: string[], actor?: string, action?: string,
 *   model?: string, input_tokens?: number, output_tokens?: number, cached_tokens?: number, cache_write_tokens?: number,
 *   tool_calls?: string[], redacted?: string[],
 * }} Flow
 */

const TOKEN_KEY = "weir.token";
const CALL_TIMEOUT = 15_000;
const RETRY = 2000;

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

/** @param {string} method @param {string} path @param {AbortSignal} signal */
async function send(method, path, signal) {
  const reply = await fetch(`../v1/${path}`, { method, signal, headers: { Authorization: `Bearer ${token.get()}` } });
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
const get = async (path) => (await send("GET", path, AbortSignal.timeout(CALL_TIMEOUT))).json();

/** @param {string[]} parts */
export const post = (...parts) =>
  send("POST", parts.map(encodeURIComponent).join("/"), AbortSignal.timeout(CALL_TIMEOUT));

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
