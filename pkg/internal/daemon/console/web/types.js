// Those parts of the control API's types that the console reads.

/**
 * @typedef {"admin" | "approver" | "viewer" | "developer"} Role
 * @typedef {{actor: string, role: Role}} Caller
 * @typedef {{id: string, entries: number, bad_lines?: number, problem?: string}} List
 * @typedef {{name: string, version: string, rules_hash: string, revoked?: string[], lists?: List[]}} Appliance
 * @typedef {{id: string, limit: number, spent: number, per?: string, shared?: boolean, meter?: string}} Budget
 * @typedef {{name: string, type: string, revoked?: boolean}} Credential
 * @typedef {{host: string, method?: string, path?: string}} GrantSpec
 * @typedef {GrantSpec & {id: string, expires?: string, uses?: number, used: number, actor?: string}} Grant
 * @typedef {{id: number, args: string[], started: string, exit?: {code: number, signal?: number}}} Command
 *
 * @typedef {{
 *   id: string, name?: string, owner?: string, state: string, policy: string, driver: string, image: string,
 *   lineage: string, workspace?: string, expires?: string, cut_off?: boolean, tags?: Record<string, string>,
 *   labels?: string[], credentials?: Credential[], budgets?: Budget[], grants?: Grant[],
 * }} Sandbox
 *
 * @typedef {{name: string, value?: string, absent?: boolean, unknown?: boolean}} Observation
 * @typedef {{
 *   id: string, sandbox: string, sandbox_name?: string, owner?: string, process?: string,
 *   policy: string, rule: string, rule_at: string, description?: string, expires: string, saw?: Observation[],
 *   protocol: string, plaintext?: boolean, host: string, port: number, summary: string,
 *   method?: string, path?: string, query?: string, refs?: string[], deletes?: string[],
 *   headers?: Record<string, string[]>, body?: string, truncated?: boolean, credentials?: string[],
 * }} Approval
 *
 * @typedef {{
 *   id: string, seq: number, time: string, kind: string, verdict: string, sandbox?: string, process?: string,
 *   reason?: string, rule?: string, detail?: string, open?: boolean, count?: number,
 *   protocol?: string, dst_host?: string, dst_ip?: string, dst_port?: number,
 *   method?: string, path?: string, status?: number, credentials?: string[], bytes_out?: number, bytes_in?: number,
 *   qtype?: string, statement?: string, syscall?: string, args?: string[], actor?: string, action?: string,
 *   model?: string, input_tokens?: number, output_tokens?: number, cached_tokens?: number, cache_write_tokens?: number,
 *   tool_calls?: string[], redacted?: string[],
 * }} Flow
 *
 * @typedef {{kind: string, rule: string, rule_at: string, description?: string, owner?: string, ticket?: string}} Rule
 * @typedef {Rule & {id: string, policies: string[], hits: number, last?: string, expires_at?: string}} RuleUse
 * @typedef {{
 *   verdict: string, other_rules?: boolean, stopped_by?: string, deciding?: Rule, grant?: GrantSpec,
 *   near_misses?: (Rule & {why: string[]})[], remedies?: {what: string, hcl?: string}[],
 * }} Explanation
 *
 * @typedef {{name?: string, flows: number, refused?: number, bytes_out?: number, bytes_in?: number}} Usage
 * @typedef {{
 *   id: string, time: string, count: number, what: string, outcome: string, process?: string, pid?: number,
 *   reason?: string, rule?: string, detail?: string, actor?: string,
 * }} Incident
 * @typedef {{
 *   id: string, name?: string, owner?: string, started_by?: string, started: string, ended?: string, ended_why?: string,
 *   policies: string[], total: Usage, hosts?: Usage[], processes?: Usage[], tools?: Usage[],
 *   credentials?: {credential: string, host: string, flows: number}[],
 *   models?: {model: string, calls: number, input_tokens: number, output_tokens: number}[],
 *   charges?: {budget: string, amount: number, meter?: string}[],
 *   refusals?: Incident[], findings?: Incident[], approvals?: Incident[], timeline?: Incident[],
 * }} Report
 *
 * @typedef {{role: Role, approvals: Approval[], sandboxes?: Sandbox[], appliance?: Appliance}} State
 *   What the daemon last said. A part that is missing has not arrived yet.
 */

export {};
