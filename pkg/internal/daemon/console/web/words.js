// How numbers, times and flows are put into words.

/** @import { Flow, GrantSpec } from "./types.js" */
import { now } from "./api.js";

/** @type {Record<string, string>} */
export const VERDICTS = { allow: "Allowed", deny: "Refused", hold: "Held", flag: "Flagged", error: "Failed" };

export const number = new Intl.NumberFormat("en", { maximumSignificantDigits: 12 }).format;
export const shortNumber = new Intl.NumberFormat("en", { notation: "compact" }).format;
export const minute = new Intl.DateTimeFormat("en-GB", { timeStyle: "short" }).format;
export const second = new Intl.DateTimeFormat("en-GB", { timeStyle: "medium" }).format;
export const day = new Intl.DateTimeFormat("en-CA", { dateStyle: "short" }).format;

/** @param {string} time */
export const moment = (time) => `${day(Date.parse(time))} ${second(Date.parse(time))}`;

/** @param {number} n */
export function bytes(n) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(n, 1)) / 10));
  return `${Number((n / 1024 ** power).toFixed(1))} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

/** An amount of a budget, with its unit. @param {number} n @param {string | undefined} meter */
export const amount = (n, meter) => (meter === "bytes" ? bytes(n) : number(n) + (meter === "tokens" ? " tokens" : ""));

/** @param {GrantSpec} grant */
export const granted = ({ method, host, path }) => `${method ?? "any request to"} ${host}${path ?? ""}`;

/** The time until a moment, in its two largest units. @param {string} time */
export function timeLeft(time) {
  const s = Math.max(0, Math.round((Date.parse(time) - now()) / 1000));
  if (s >= 86400) return `${Math.floor(s / 86400)}d ${Math.floor(s / 3600) % 24}h`;
  if (s >= 3600) return `${Math.floor(s / 3600)}h ${Math.floor(s / 60) % 60}m`;
  return s >= 60 ? `${Math.floor(s / 60)}m ${s % 60}s` : `${s}s`;
}

/** Turns Go's "24h0m0s" into "24h". @param {string} duration */
export const period = (duration) => duration.replace(/(?<=[hm])0[ms]/g, "");

/** A host, with its port unless that is the web's. @param {string} host @param {number | undefined} port */
export const address = (host, port) => (!port || port === 443 || port === 80 ? host : `${host}:${port}`);

/** What was done, and to what. @param {Flow} flow @returns {[string, string]} */
export function subject(flow) {
  const host = flow.dst_host ?? flow.dst_ip ?? "";
  const where = address(host, flow.dst_port);
  switch (flow.kind) {
    case "dns":
      return [`DNS ${flow.qtype ?? ""}`, host];
    case "syscall":
      return [flow.syscall ?? flow.action ?? "", flow.args?.join(" ") ?? ""];
    case "control":
      return [flow.action ?? "", flow.actor ? `by ${flow.actor}` : ""];
    case "sql":
      return [(flow.protocol ?? "SQL").toUpperCase(), `${where} ${flow.statement ?? ""}`];
    default:
      return [flow.method ?? (flow.protocol ?? flow.kind).toUpperCase(), where + (flow.path ?? "")];
  }
}
