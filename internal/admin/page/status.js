/** @import {Health, Query, Sample, Stats, Suggestion} from "./types.js" */
import { charts } from "./charts.js";
import { byId, duration, el, fill } from "./dom.js";
import * as views from "./views.js";

const refreshMs = 2000;
const limit = 100;
const table = /** @type {HTMLTableElement} */ (byId("queries"));
const search = /** @type {HTMLInputElement} */ (byId("search"));
const token = /** @type {HTMLInputElement} */ (byId("token"));
const main = /** @type {HTMLElement} */ (document.querySelector("main"));

let sort = "calls";
let ascending = false;
let round = 0;
let timer = 0;

class Unauthorized extends Error {}

/** @type {<T>(path: string) => Promise<T>} */
async function get(path) {
  const saved = sessionStorage.getItem("token");
  const response = await fetch(`api/${path}`, {
    headers: saved ? { Authorization: `Bearer ${saved}` } : {},
    signal: AbortSignal.timeout(10_000),
  });
  const body = await response.json();
  if (!response.ok) throw response.status === 401 ? new Unauthorized(saved ? body.error : "") : new Error(body.error);
  return body;
}

/** @type {() => Promise<void>} */
async function refresh() {
  clearTimeout(timer);
  const mine = ++round;
  const params = new URLSearchParams({ sort, order: ascending ? "asc" : "desc", search: search.value.trim(), limit: String(limit) });
  let problem = "";
  let locked = false;
  try {
    /** @type {[Stats, Health, Sample[], Query[], Suggestion[]]} */
    const answers = await Promise.all([get("stats"), get("health"), get("history"), get(`queries?${params}`), get("suggestions")]);
    if (mine === round) render(...answers);
  } catch (error) {
    locked = error instanceof Unauthorized;
    problem = error instanceof Unauthorized ? error.message : `These figures are not current. ${error}`;
  }
  if (mine !== round) return;
  byId("error").textContent = problem;
  byId("error").hidden = !problem;
  byId("login").hidden = !locked;
  if (locked) main.hidden = true;
  else if (!document.hidden) timer = setTimeout(refresh, refreshMs);
}

/** @type {(stats: Stats, health: Health, samples: Sample[], queries: Query[], suggestions: Suggestion[]) => void} */
function render(stats, health, samples, queries, suggestions) {
  const shadow = health.mode === "shadow";
  main.hidden = false;
  byId("about").textContent = `version ${stats.version} · up ${duration(stats.uptime_ns)}`;
  fill(byId("badges"), views.badges(health));
  fill(byId("totals"), views.totals(stats, health));
  byId("shadow").hidden = !shadow;
  fill(byId("shadow-totals"), views.shadowTotals(stats));
  fill(byId("charts"), charts(samples, shadow));

  table.classList.toggle("shadowing", shadow);
  byId("shown").textContent = queries.length === limit ? `the first ${limit}` : queries.length ? "" : "none";
  fill(table.tBodies[0], queries.map((q) => el("tr", "", ...views.columns.map((c) => el("td", columnClass(c), c.cell(q))))));

  byId("advice").hidden = suggestions.length === 0;
  fill(byId("suggestions"), suggestions.map(views.suggestion));
  fill(byId("health"), views.health(health));
}

/** @type {(column: views.Column) => string} */
const columnClass = (column) => [column.sort && "number", column.shadowOnly && "shadow-only"].filter(Boolean).join(" ");

/** @type {(column: views.Column) => HTMLElement} */
function heading(column) {
  const key = column.sort;
  if (!key) return el("th", "", column.title);
  const button = el("button", "", column.title);
  const th = el("th", columnClass(column), button);
  if (key === sort) th.ariaSort = "descending";
  button.dataset.sort = key;
  button.addEventListener("click", () => {
    ascending = key === sort && !ascending;
    sort = key;
    table.querySelector("[aria-sort]")?.removeAttribute("aria-sort");
    th.ariaSort = ascending ? "ascending" : "descending";
    getSelection()?.removeAllRanges();
    refresh();
  });
  return th;
}

table.createTHead().append(el("tr", "", ...views.columns.map(heading)));
search.addEventListener("input", refresh);
document.addEventListener("visibilitychange", refresh);
byId("login").addEventListener("submit", (event) => {
  event.preventDefault();
  sessionStorage.setItem("token", token.value.trim());
  token.value = "";
  refresh();
});
refresh();
