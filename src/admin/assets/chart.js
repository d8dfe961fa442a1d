// The timeline: totals with their sparklines, and refusals stacked by reason.

import { empty, h } from "./dom.js";
import { count, counted, timeOfDay } from "./format.js";
import { link } from "./place.js";

/** @import { Hosts, Series, Timeline } from "./api.js" */

/** As many as the style sheet has. Further reasons are grey. */
const COLOURS = 10;
/** A reason keeps its colour for as long as the page is open. @type {string[]} */
const coloured = [];

/** @param {number[]} numbers */
const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);
/** @param {number} share */
const percent = (share) => `${(share * 100).toFixed(2)}%`;

/**
 * @param {{counts: number[]}[]} series
 * @param {number} steps
 */
const added = (series, steps) => Array.from({ length: steps }, (_, at) => sum(series.map(({ counts }) => counts[at])));

/**
 * @param {Timeline} timeline
 * @param {Hosts} hosts
 */
export function tiles({ series, steps, start }, { waiting, open }) {
  const all = sum(added(series, steps));
  const decided = Object.entries({ allow: "Allowed", refuse: "Refused", withhold: "Withheld", error: "Failed" });
  const totals = decided.map(([decision, title]) => {
    const counts = added(series.filter((one) => one.decision === decision), steps);
    const share = all > 0 && `${Number(((sum(counts) / all) * 100).toFixed(1))}%`;
    const href = link("search", { decision, since: since(start) });
    return h("a.card", { href, "data-decision": decision }, ...figure(title, sum(counts), share), sparkline(counts));
  });
  const now = h("p.dim", {}, `${counted(open, "request")} open to sites`);
  return [...totals, h("div.card", {}, ...figure("Waiting now", waiting, false), now)];
}

/** @param {number} start */
const since = (start) => new Date(start * 1000).toISOString().slice(0, 19);

/**
 * @param {string} title
 * @param {number} number
 * @param {string | false} aside
 */
function figure(title, number, aside) {
  return [h("h2", {}, title), h("p", {}, h("strong", {}, count(number)), h("span.dim", {}, aside))];
}

/** The last step is left out: it is still filling, and would always look like a fall. @param {number[]} counts */
function sparkline(counts) {
  const whole = counts.slice(0, -1);
  const most = Math.max(1, ...whole);
  const line = whole.map((number, at) => `${at},${(1 - number / most).toFixed(3)}`).join(" ");
  const end = whole.length - 1;
  return h(
    "svg.sparkline",
    { viewBox: `0 0 ${end} 1`, preserveAspectRatio: "none", "aria-hidden": "true" },
    h("path.area", { d: `M0,1 ${line} ${end},1` }),
    h("path", { d: `M${line}` }),
  );
}

/** @param {Timeline} timeline */
export function chart({ series, start, step, steps }) {
  const reasons = byReason(series, steps);
  if (reasons.length === 0) return [empty("Nothing was refused, withheld or failed in this period.")];

  const top = roundUp(Math.max(...added(reasons, steps)));
  /** @param {number} at */
  const time = (at) => timeOfDay((start + at * step) * 1000);
  const rules = [0, top / 2, top].flatMap((number) => {
    const y = percent(1 - number / top);
    return [h("line", { x2: "100%", y1: y, y2: y }), h("text.scale", { x: -8, y, dy: 4 }, count(number))];
  });
  const ticks = [];
  for (let at = 0; at < steps - 1; at++) {
    if ((start / step + at) % 12 > 0) continue;
    ticks.push(h("text.tick", { x: percent(at / steps), y: "100%", dy: 18 }, time(at).slice(0, 5)));
  }
  const bars = Array.from({ length: steps }, (_, at) => {
    const present = reasons.filter(({ counts }) => counts[at] > 0);
    let stacked = 0;
    const pieces = present.map(({ colour, counts }) => {
      stacked += counts[at];
      const [y, height] = [percent(1 - stacked / top), percent(counts[at] / top)];
      return h(`rect.${colour}`, { x: percent((at + 0.12) / steps), width: percent(0.76 / steps), y, height });
    });
    const words = present.map(({ name, counts }) => `${count(counts[at])} ${name}`).join(", ");
    return h("g", {}, h("title", {}, `${time(at)}: ${words}`), ...pieces);
  });
  const legend = reasons.map(({ name, reason, colour, counts }) => {
    const href = link("search", { reason, since: since(start) });
    return h(`li.${colour}`, {}, h("a", { href }, name, h("b", {}, count(sum(counts)))));
  });
  const label = "Refusals over time. The list that follows has the totals.";
  const plot = h("svg", { role: "img", "aria-label": label }, h("g", {}, ...rules, ...ticks), ...bars);
  return [h("div.plot", {}, plot), h("ul.legend", {}, ...legend)];
}

/**
 * The most frequent first.
 * @param {Series[]} series
 * @param {number} steps
 */
function byReason(series, steps) {
  /** @type {Map<string, Series[]>} */
  const groups = new Map();
  for (const one of series) {
    const name = one.reason && (one.decision === "allow" ? `${one.reason} (recorded)` : one.reason);
    if (name) groups.set(name, [...(groups.get(name) ?? []), one]);
  }
  return [...groups]
    .map(([name, group]) => ({ name, reason: group[0].reason ?? "", counts: added(group, steps) }))
    .sort((one, other) => sum(other.counts) - sum(one.counts))
    .map((reason) => {
      if (!coloured.includes(reason.name) && coloured.length < COLOURS) coloured.push(reason.name);
      return { ...reason, colour: `colour-${coloured.indexOf(reason.name) + 1}` };
    });
}

/** To a round number with a whole half. @param {number} number */
function roundUp(number) {
  const unit = 10 ** Math.floor(Math.log10(number));
  const tops = [10, 12, 16, 20, 30, 40, 50, 60, 80, 100].map((tenths) => (tenths * unit) / 10);
  return tops.find((top) => top >= number && top % 2 === 0) ?? number;
}
