// The shapes of the API's answers. Durations are in nanoseconds.

/**
 * @typedef {object} Counters
 * @property {number} calls
 * @property {number} reads
 * @property {number} hit_ratio
 * @property {Record<string, number>} outcomes
 * @property {number} served_bytes
 * @property {number} saved_ns
 * @property {number} cost_ns
 * @property {{matches: number, mismatches: number, saved_ns: number, feed_hits: number, feed_saved_ns: number}} shadow
 */

/** @typedef {Counters & {version: string, uptime_ns: number}} Stats */
/** @typedef {Counters & {fingerprint: string, statement: string, tables?: string[], rule?: string, why: string}} Query */
/** @typedef {{time: string, calls: number, reads: number, served: number, would_serve: number}} Sample */

/**
 * @typedef {object} Suggestion
 * @property {string} statement
 * @property {string} problem
 * @property {string} rule
 * @property {string} [before]
 * @property {string} gives_up
 */

/**
 * @typedef {object} Database
 * @property {string} name
 * @property {string} [bypass]
 * @property {{state: string, reason?: string, remedy?: string, lag_ns: number, retained_wal_bytes: number}} feed
 * @property {{table: string, column: string, state: string, reason?: string, keys: number, bytes: number}[]} [filters]
 */

/**
 * @typedef {object} Health
 * @property {string} mode
 * @property {boolean} draining
 * @property {boolean} upstream_up
 * @property {string} breaker
 * @property {number} clients
 * @property {{entries: number, bytes: number, capacity: number}} cache
 * @property {Database[]} [databases]
 * @property {{user: string, database: string, open: number, idle: number, waiting: number, pinned: number}[]} [pools]
 * @property {{state: string, reason?: string, nodes: number}} [fleet]
 */

export {};
