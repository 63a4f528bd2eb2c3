// The API's answers, as far as the console reads them. openapi.yaml describes each field.

/**
 * @typedef {{user: string, admin: boolean, version: string, may_publish: boolean, may_declare: boolean}} Identity
 * @typedef {{used: number, limit: number}} Gauge
 * @typedef {{clients: number, received: number, sent: number, received_bytes: number, sent_bytes: number}} Traffic
 * @typedef {{name: string, bytes: number, blocking: boolean, rule: string}} LargeBacklog
 * @typedef {{time: string, started: string, usage: Record<"memory" | "store" | "temp", Gauge>,
 *   protocols: Record<string, Traffic>, blocked: number, subscriptions: number, retained: number, queues: number,
 *   refused: number, dead: Record<string, number>, dropped: Record<string, number>, large_backlogs: LargeBacklog[],
 *   blockages: Blockage[], topic_purges: number, unreached_partitions?: number[]}} Stats
 * @typedef {{name: string, ready: number, delayed: number, held: number, unacked: number, bytes: number, consumers: number,
 *   enqueued: number, acked: number, purged: number, dead: number, dropped: number, fill: number, paused: boolean, oldest?: string}} Queue
 * @typedef {"ttl" | "max_messages" | "max_bytes" | "when_full" | "dead_store" | "max_deliveries" | "history"} RuleKey
 * @typedef {Partial<Record<RuleKey, string>> & {retry?: {delay: string, factor: number, max: string}}} Rule
 * @typedef {{protocol: string, name: string}} Spelling
 * @typedef {{name: string, names: Spelling[], policy: Rule, declared: Rule, allowed: string[],
 *   failure_store: string, immediate_retries: number, revision: string, last_id: string}} Terms
 * @typedef {Queue & Terms & {owner?: string, filters?: string[], last_purge?: {time: string, user: string}}} QueueDetail
 * @typedef {{id: string, name: string, headers: Record<string, string>, header_list?: {name: string, value: string}[],
 *   body?: string, body_base64?: string, size: number, truncated?: boolean, time: string, expires?: string, due?: string,
 *   content_type?: string, reply_to?: string, correlation_id?: string, group?: string, persistent: boolean,
 *   retained?: boolean, source: string, priority: number, attempts: number}} Message
 * @typedef {{origin: string, reason: string, count: number, newest: string, selector: string}} DeadGroup
 * @typedef {{id: string, protocol: string, name: string, user: string, remote: string, since: string, blocked: boolean,
 *   blocked_by?: string, last_refusal?: string, filters: string[], subscriptions: number, unacked: number, received: number, sent: number, dropped: number, refused: number}} Client
 * @typedef {{name: string, url: string, state: string, since: string, waiting: number, sent: number, received: number,
 *   refused: number, retries: number, held_topics: number, sessions_lost: number, last_error?: string, last_error_at?: string}} Link
 * @typedef {{name: string, type: string, durable: boolean, auto_delete: boolean, internal: boolean, alternate?: string, bindings: number}} Exchange
 * @typedef {{destination: string, key: string, arguments?: Record<string, string>}} Binding
 * @typedef {{name: string, up: boolean, version: string, same_config: boolean}} Member
 * @typedef {{name: string, leader: boolean, current: boolean, lag: number}} Replica
 * @typedef {{number: number, owner: string, health: "healthy" | "degraded" | "unavailable", warm: string[], bytes: number,
 *   replicas: Replica[]}} Partition
 * @typedef {{node: string, nodes: Member[], partitions: Partition[], mismatch?: string}} Cluster
 * @typedef {{total: number, next: string}} Page
 * @typedef {{cause: string, queue?: string, publishers: number}} Blockage
 * @typedef {{time: string, received: number, sent: number, memory: number, store: number, temp: number}} Sample
 * @typedef {{kind: string, name?: string, urgent: boolean, text: string}} Concern
 * @typedef {{protocol: string, name: string, user: string, remote: string, last_seen: string, reason: string, refused: number, last_refusal?: string}} OfflineClient
 * @typedef {Queue & {filters: string[]}} ClientBacklog
 * @typedef {{connections: Client[], last_disconnects: OfflineClient[], backlogs: ClientBacklog[]}} ClientDetail
 * @typedef {{time: string, remote: string, direction: string, text: string}} Packet
 * @typedef {{body?: string, size: number, truncated?: boolean, time: string, retained?: boolean}} LastValue
 * @typedef {{name: string, topics?: number, rate: number, last?: LastValue}} TopicRow
 * @typedef {Page & {rows: TopicRow[], partial?: boolean}} TopicRowPage
 * @typedef {{actions: string[], topic?: string[], queue?: string[], listeners?: string[], placeholders?: string, override?: boolean}} Grant
 * @typedef {{name: string, admin: boolean, allow?: Grant[], deny?: Grant[], max_connections?: string, max_rate?: string}} Rights
 * @typedef {Rights & {stored: boolean, password_kind: string, roles: string[], jids?: string[], listeners?: string[]}} User
 * @typedef {Rights & {stored: boolean, users: number}} Role
 */

/**
 * What a view is given. Its signal ends when the user leaves it.
 * @typedef {{root: HTMLElement, name: string, query: URLSearchParams, me: Identity, signal: AbortSignal}} Visit
 */

export {};
