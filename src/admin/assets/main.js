// Shows the place that the URL names.

import { part } from "./dom.js";
import { refreshOverview } from "./overview.js";
import { here, link } from "./place.js";
import { showRecord } from "./record.js";
import { search } from "./search.js";

let shown = "";

function navigate() {
  const { view, parameters, record } = here();
  showRecord(record);
  // A record opens and closes over whatever is there.
  if (shown === link(view, parameters)) return;
  shown = link(view, parameters);
  for (const name of ["overview", "search"]) {
    part(`${name}-view`, HTMLElement).hidden = name !== view;
    part(`${name}-tab`, HTMLElement).ariaCurrent = name === view ? "page" : null;
  }
  if (view === "search") search(parameters);
  else refreshOverview();
}

addEventListener("hashchange", navigate);
navigate();
