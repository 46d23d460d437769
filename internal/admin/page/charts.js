/** @import {Sample} from "./types.js" */
import { el, percent, rate } from "./dom.js";

/**
 * @typedef {object} Chart
 * @property {string} title
 * @property {(grew: (key: Exclude<keyof Sample, "time">) => number, seconds: number) => number} value NaN leaves a gap
 * @property {(value: number) => string} format
 * @property {number} [top] a fixed top of the scale
 */

/** @type {(samples: Sample[], shadow: boolean) => HTMLElement[]} */
export function charts(samples, shadow) {
  /** @type {Chart[]} */
  const all = [
    {
      title: shadow ? "Would-be hit ratio" : "Hit ratio",
      value: (grew) => (grew("served") + grew("would_serve")) / grew("reads"),
      format: percent,
      top: 1,
    },
    { title: "Statements from clients", value: (grew, seconds) => grew("calls") / seconds, format: rate },
    { title: "Upstream load", value: (grew, seconds) => (grew("calls") - grew("served")) / seconds, format: rate },
  ];
  return all.map((chart) => draw(chart, samples));
}

/** @type {(chart: Chart, samples: Sample[]) => HTMLElement} */
function draw(chart, samples) {
  const points = samples.slice(1).map((sample, i) => {
    const time = Date.parse(sample.time);
    const seconds = (time - Date.parse(samples[i].time)) / 1000;
    return { time, value: chart.value((key) => sample[key] - samples[i][key], seconds) };
  });
  const known = points.filter((p) => Number.isFinite(p.value));
  const top = chart.top ?? roundUp(Math.max(1, ...known.map((p) => p.value)));
  const last = points.at(-1) ?? { time: 0, value: NaN };
  const minutes = Math.max(1, Math.ceil((last.time - (points[0] ?? last).time) / 60_000));

  const plot = svg("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img", "aria-label": chart.title });
  plot.append(svg("path", { class: "grid", d: "M0 0H100M0 50H100M0 100H100" }));
  /** @type {[number, number][][]} */
  const runs = [[]];
  for (const p of points) {
    if (Number.isFinite(p.value)) runs[0].push([100 - (last.time - p.time) / (minutes * 600), 100 - (100 * p.value) / top]);
    else runs.unshift([]);
  }
  for (const run of runs.filter((r) => r.length > 0)) {
    const line = `M${run[0]}L${run.join("L")}`;
    plot.append(svg("path", { class: "area", d: `${line}V100H${run[0][0]}Z` }), svg("path", { class: "line", d: line }));
  }

  return el("figure", "",
    el("figcaption", "", chart.title, el("strong", "", Number.isFinite(last.value) ? chart.format(last.value) : "–")),
    el("div", "y-axis", ...[top, top / 2, 0].map((v) => el("span", "", chart.format(v)))),
    plot,
    el("div", "x-axis", el("span", "", `${minutes} min ago`), el("span", "", "now")));
}

/**
 * Returns the next of 1, 2, 5, 10, 20 and so on.
 * @type {(n: number) => number}
 */
function roundUp(n) {
  const power = 10 ** Math.floor(Math.log10(n));
  return power * ([1, 2, 5].find((step) => step * power >= n) ?? 10);
}

/** @type {(tag: string, attributes: Record<string, string>) => SVGElement} */
function svg(tag, attributes) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  return node;
}
