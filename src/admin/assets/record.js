// One query's whole record, and the robots.txt that it was judged by.

import { ask } from "./api.js";
import { empty, failure, h, part, show } from "./dom.js";
import { dayAndTime } from "./format.js";
import { here, withRecord } from "./place.js";
import { decision } from "./queries.js";

/** @import { Answers } from "./api.js" */

const dialog = part("record", HTMLDialogElement);

dialog.addEventListener("close", () => {
  if (here().record && !dialog.open) location.hash = withRecord("");
});

/** @param {string | undefined} id */
export async function showRecord(id) {
  if (!id) return dialog.close();
  show("record-body", empty("Reading the log…"));
  if (!dialog.open) dialog.showModal();
  const content = await ask("record", { id }).then(describe, (error) => [failure(error)]);
  if (here().record !== id) return;
  show("record-body", ...content);
  dialog.querySelector(".file")?.scrollTo(0, (dialog.querySelector("mark")?.offsetTop ?? 0) - 80);
}

/** @param {Answers["record"]} answer */
function describe({ row, line, robots_txt }) {
  /** @type {{evidence: ?string, setting: ?string, robots?: {rule: ?string}}} */
  const record = JSON.parse(line);
  const { evidence, setting, robots } = record;
  return [
    h("p.verdict", {}, decision(row), h("b", {}, row.reason), h("span.dim", {}, `${dayAndTime(row.time)} UTC`)),
    h("p.target", {}, `${row.method} ${row.url}`),
    evidence && h("blockquote", {}, evidence, setting && h("p.dim", {}, `Setting: ${setting}`)),
    ...(robots_txt ? [h("h3", {}, "robots.txt, as it was then"), numbered(robots_txt, robots?.rule ?? "")] : []),
    h("h3", {}, "Fields"),
    value(record),
    h("h3", {}, "The line in the log"),
    h("pre.line", {}, line),
  ];
}

/**
 * Any JSON value, so that a field from another release is shown too.
 * @param {unknown} json
 * @returns {Element}
 */
function value(json) {
  if (json === null || (Array.isArray(json) && json.length === 0)) return h("span.dim", {}, "–");
  if (typeof json !== "object") return h("span", {}, String(json));
  if (Array.isArray(json)) return h("ul", {}, ...json.map((item) => h("li", {}, value(item))));
  const fields = Object.entries(json).flatMap(([name, field]) => [h("dt", {}, name), h("dd", {}, value(field))]);
  return h("dl", {}, ...fields);
}

/**
 * The lines around the rule's, or the first ones.
 * @param {string} text
 * @param {string} rule
 */
function numbered(text, rule) {
  const MOST = 2000;
  const lines = text.replaceAll("\t", "    ").replace(/[\r\n]+$/, "").split(/\r\n?|\n/);
  const cited = Number(rule.match(/^line (\d+)/)?.[1] ?? 0);
  const start = Math.max(1, cited - MOST / 2);
  const items = lines
    .slice(start - 1, start - 1 + MOST)
    .map((line, at) => h("li", {}, start + at === cited ? h("mark", {}, line) : line));
  const cut = items.length < lines.length && h("p.dim", {}, `${items.length} of its ${lines.length} lines`);
  return h("div", {}, cut, h("ol.file", { start }, ...items));
}
