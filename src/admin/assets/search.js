// The search form and its results.

import { ask } from "./api.js";
import { empty, failure, part, show } from "./dom.js";
import { counted, dayAndTime } from "./format.js";
import { link } from "./place.js";
import { queryTable } from "./queries.js";

/** @import { Row } from "./api.js" */

const form = part("filters", HTMLFormElement);
const older = part("older", HTMLButtonElement);
const fields = [...form.elements].filter((it) => it instanceof HTMLInputElement || it instanceof HTMLSelectElement);

let running = new AbortController();

const filters = () => Object.fromEntries(fields.map(({ name, value }) => [name, value.trim()]));

form.addEventListener("submit", (event) => {
  event.preventDefault();
  const place = link("search", filters());
  if (place === location.hash) search(filters());
  else location.hash = place;
});

/** @param {Record<string, string>} parameters */
export function search(parameters) {
  for (const field of fields) field.value = parameters[field.name] ?? "";
  show("results");
  showPage(filters(), []);
}

/**
 * @param {Record<string, string>} parameters
 * @param {Row[]} newer
 */
async function showPage(parameters, newer) {
  running.abort();
  const { signal } = (running = new AbortController());
  older.hidden = true;
  show("results-note", "searching…");
  try {
    const { rows, more, damaged } = await ask("search", parameters, signal);
    const all = [...newer, ...rows];
    show("results", all.length > 0 ? queryTable(all, dayAndTime) : empty("No query matches."));
    const found = `${more ? "the latest " : ""}${counted(all.length, "match", "matches")}`;
    const passedOver = damaged > 0 && `; ${counted(damaged, "damaged line")} passed over, which log verify names`;
    show("results-note", found, passedOver);
    older.hidden = !more;
    older.onclick = () => showPage({ ...parameters, until: all[all.length - 1].time }, all);
  } catch (error) {
    if (signal.aborted) return;
    show("results", failure(error));
    show("results-note");
  }
}
