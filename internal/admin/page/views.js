/** @import {Health, Query, Stats, Suggestion} from "./types.js" */
/** @import {Child} from "./dom.js" */
import { bytes, count, duration, el, percent } from "./dom.js";

/** @type {(text: string, good: boolean) => HTMLElement} */
const badge = (text, good) => el("span", good ? "badge good" : "badge warn", text);

/** @type {(name: string, value: string, note: string, className?: string) => HTMLElement} */
const figure = (name, value, note, className = "") =>
  el("div", className, el("dt", "", name), el("dd", "value", value), el("dd", "muted", note));

/** @type {(health: Health) => HTMLElement[]} */
export function badges(health) {
  const all = [badge(`mode ${health.mode}`, health.mode === "on"), badge(health.upstream_up ? "upstream up" : "upstream unreachable", health.upstream_up)];
  if (health.breaker && health.breaker !== "closed") all.push(badge(`breaker ${health.breaker}`, false));
  if (health.draining) all.push(badge("draining", false));
  return all;
}

/** @type {(stats: Stats, health: Health) => HTMLElement[]} */
export function totals(stats, { cache, clients }) {
  const o = stats.outcomes;
  return [
    figure("Hit ratio", percent(stats.hit_ratio), `of ${count(stats.reads)} reads`),
    figure("Database time saved", duration(stats.saved_ns), `${bytes(stats.served_bytes)} served`),
    figure("Hits", count(stats.reads - o.miss - o.bypass), `${count(o.empty_hit + o.filtered)} empty, ${count(o.collapsed)} collapsed`),
    figure("Misses", count(o.miss), `and ${count(o.bypass)} bypassed`),
    figure("Cache", bytes(cache.bytes), `of ${bytes(cache.capacity)}, ${count(cache.entries)} entries`),
    figure("Clients", count(clients), "connected"),
  ];
}

/** @type {(stats: Stats) => HTMLElement[]} */
export function shadowTotals({ shadow, reads, hit_ratio }) {
  const hits = shadow.matches + shadow.mismatches;
  const all = [
    figure("Would-be hit ratio", percent(hit_ratio + hits / (reads || 1)), `${count(hits)} reads compared`),
    figure("Would-be time saved", duration(shadow.saved_ns), "in the database"),
    figure("Mismatches", count(shadow.mismatches), "stored answers that differed", shadow.mismatches ? "alarm" : ""),
  ];
  if (shadow.feed_hits) {
    all.push(figure("With the change feed", percent(hit_ratio + (hits + shadow.feed_hits) / reads),
      `estimated, saving ${duration(shadow.saved_ns + shadow.feed_saved_ns)}`));
  }
  return all;
}

/** @typedef {{title: string, sort?: string, cell: (q: Query) => Child, shadowOnly?: boolean}} Column */

/** @type {Column[]} */
export const columns = [
  { title: "Statement", cell: statement },
  { title: "Calls", sort: "calls", cell: (q) => count(q.calls) },
  { title: "Hit ratio", sort: "hit_ratio", cell: (q) => (q.reads ? percent(q.hit_ratio) : "–") },
  { title: "Misses", sort: "misses", cell: (q) => count(q.outcomes.miss) },
  { title: "Bypassed", sort: "bypasses", cell: (q) => count(q.outcomes.bypass) },
  { title: "Saved", sort: "saved", cell: (q) => duration(q.saved_ns + q.shadow.saved_ns) },
  { title: "Upstream", sort: "cost", cell: (q) => duration(q.cost_ns) },
  { title: "Mismatches", sort: "mismatches", cell: (q) => count(q.shadow.mismatches), shadowOnly: true },
  { title: "Why it goes to Postgres", cell: (q) => q.why },
];

/** @type {(q: Query) => HTMLElement} */
function statement(q) {
  const text = el("code", "statement", q.statement);
  text.title = q.statement;
  const notes = [q.fingerprint, q.tables?.join(", "), q.rule && `rule: ${q.rule}`];
  return el("div", "", text, el("small", "muted", notes.filter(Boolean).join(" · ")));
}

/** @type {(s: Suggestion) => HTMLElement} */
export const suggestion = (s) => el("article", "",
  el("code", "statement", s.statement),
  el("p", "", s.problem, s.before ? ` Put this above the rule “${s.before}”, which it replaces for this query.` : ""),
  el("pre", "", s.rule),
  el("p", "", el("strong", "", "Gives up: "), s.gives_up));

/** @type {(title: string, head: string[], rows: Child[][]) => HTMLElement[]} */
function section(title, head, rows) {
  if (rows.length === 0) return [];
  return [el("section", "", el("h2", "", title), el("div", "scroll", el("table", "",
    el("thead", "", el("tr", "", ...head.map((name) => el("th", "", name)))),
    el("tbody", "", ...rows.map((row) => el("tr", "", ...row.map((cell) => el("td", "", cell))))))))];
}

/** @type {(health: Health) => HTMLElement[]} */
export const health = ({ databases = [], pools = [], fleet }) => [
  ...section("Databases", ["Name", "Change feed", "Lag", "Retained WAL", "Notes"], databases.map(({ name, bypass, feed }) => [
    name, badge(feed.state, feed.state === "streaming"), duration(feed.lag_ns), bytes(feed.retained_wal_bytes),
    el("div", "", ...[bypass && `Nothing is cached: ${bypass}`, feed.reason, feed.remedy].flatMap((note) => (note ? [el("div", "", note)] : []))),
  ])),
  ...section("Key filters", ["Database", "Column", "State", "Keys", "Size", "Notes"], databases.flatMap((d) =>
    (d.filters ?? []).map((f) => [d.name, `${f.table}.${f.column}`, badge(f.state, !f.reason), count(f.keys), bytes(f.bytes), f.reason ?? ""]))),
  ...section("Pools", ["Role", "Database", "Open", "Idle", "Pinned", "Waiting"], pools.map((p) =>
    [p.user, p.database, count(p.open), count(p.idle), count(p.pinned), count(p.waiting)])),
  ...section("Fleet", ["State", "Nodes", "Notes"], fleet ? [[badge(fleet.state, !fleet.reason), count(fleet.nodes), fleet.reason ?? ""]] : []),
];
