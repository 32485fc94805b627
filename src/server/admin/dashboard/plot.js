// A line plot over time, with axes, a legend that gives the values, and marks where a reload
// changed an executor.

import { element } from "./text.js";

/**
 * @typedef {import("./figures.js").Point} Point
 * @typedef {{
 *   title: string, unit: string, format: (value: number) => string, leastStep: number,
 *   series: [key: string, label: string, colour: string][],
 * }} Design
 */

const MARGIN = { left: 50, right: 12, top: 18, bottom: 20 };
/** Readings further apart than this many seconds are not joined. */
const LONGEST_GAP = 5;

/**
 * @param {string} tag
 * @param {Record<string, string | number>} attributes
 * @param {string} text
 */
function shape(tag, attributes, text = "") {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, String(value));
  made.textContent = text;
  return made;
}

/**
 * The smallest of 1, 2 or 5 times a power of ten that is at least `least`.
 * @param {number} least
 */
function roundStep(least) {
  const power = 10 ** Math.floor(Math.log10(least));
  return power * ([1, 2, 5].find((factor) => factor * power >= least) ?? 10);
}

/**
 * Splits points into stretches with no missing value and no long gap.
 * @param {Point[]} points
 * @param {string} key
 */
function stretches(points, key) {
  /** @type {Point[][]} */
  const all = [];
  points.forEach((point, i) => {
    if (Number.isNaN(point.values[key])) return;
    const [last, previous] = [all.at(-1), points[i - 1]];
    if (last && last.at(-1) === previous && point.time - previous.time < LONGEST_GAP) last.push(point);
    else all.push([point]);
  });
  return all;
}

export class Plot {
  /**
   * @param {Design} design
   * @param {(ago: ?number) => void} onPoint Told how far back the pointer is, from 0 to 1.
   */
  constructor(design, onPoint) {
    this.design = design;
    this.svg = shape("svg", { role: "img", "aria-label": `${design.title} over time` });
    this.legend = element("div", "legend");
    const title = element("h2", "", `${design.title} `, element("small", "muted", design.unit));
    this.figure = element("figure", "card", title, this.legend, this.svg);
    this.svg.addEventListener("pointerleave", () => onPoint(null));
    this.svg.addEventListener("pointermove", (event) => {
      const { right, width } = this.svg.getBoundingClientRect();
      onPoint((right - MARGIN.right - event.clientX) / (width - MARGIN.left - MARGIN.right));
    });
  }

  /**
   * @param {Point[]} points Oldest first, and at least one.
   * @param {number} span How many seconds the plot covers.
   * @param {?Point} pointed
   */
  draw(points, span, pointed) {
    const { series, format, leastStep } = this.design;
    const { width, height } = this.svg.getBoundingClientRect();
    const [left, right] = [MARGIN.left, width - MARGIN.right];
    const [top, bottom] = [MARGIN.top, height - MARGIN.bottom];
    const latest = points[points.length - 1];
    const peak = Math.max(...points.flatMap(({ values }) => series.map(([key]) => values[key] || 0)));
    const step = roundStep(Math.max(peak / 4, leastStep));
    const steps = Math.max(Math.ceil(peak / step), 2);
    /** @param {number} time */
    const x = (time) => right - ((latest.time - time) / span) * (right - left);
    /** @param {number} value */
    const y = (value) => bottom - (value / (step * steps)) * (bottom - top);
    /** @type {(time: number, name: string) => SVGElement} */
    const upright = (time, name) => shape("line", { class: name, x1: x(time), x2: x(time), y1: top, y2: bottom });

    const shapes = [];
    for (let tick = 0; tick <= steps; tick++) {
      const level = y(tick * step);
      shapes.push(shape("line", { x1: left, x2: right, y1: level, y2: level }));
      const label = format(tick * step).replace(/,000$/, steps * step >= 10_000 ? "k" : "$&");
      shapes.push(shape("text", { x: left - 6, y: level + 4, "text-anchor": "end" }, label));
    }
    for (let ago = 0; ago <= span; ago += span / (span > 60 ? 5 : 4)) {
      const label = ago === 0 ? "now" : span > 60 ? `−${ago / 60} min` : `−${ago} s`;
      shapes.push(shape("text", { x: x(latest.time - ago), y: height - 3, "text-anchor": "middle" }, label));
    }
    const changes = points.filter(({ change }) => change !== "");
    shapes.push(...changes.map((point) => upright(point.time, "mark")));
    for (const { time, change } of changes.slice(-1)) {
      const anchor = ["start", "middle", "end"][Math.min(Math.floor((3 * x(time)) / width), 2)];
      shapes.push(shape("text", { x: x(time), y: top - 6, "text-anchor": anchor }, change));
    }
    for (const [key, , colour] of series) {
      for (const stretch of stretches(points, key)) {
        const path = stretch.map(({ time, values }) => `${x(time)},${y(values[key])}`).join("L");
        const floor = `V${bottom}H${x(stretch[0].time)}Z`;
        if (key === series[0][0]) shapes.push(shape("path", { class: `area ${colour}`, d: `M${path}${floor}` }));
        shapes.push(shape("path", { class: `trace ${colour}`, d: `M${path}h0` }));
      }
    }
    if (pointed) shapes.push(upright(pointed.time, "cursor"));
    this.svg.replaceChildren(...shapes);

    const { values } = pointed ?? latest;
    this.legend.replaceChildren(...series.map(([key, label, colour]) =>
      element("span", colour, element("span", "muted", label), element("b", "", format(values[key])))));
  }
}
