// Keeps the overview, and the status in the page's head, up to date.

import { ask } from "./api.js";
import { chart, tiles } from "./chart.js";
import { empty, failure, h, part, show } from "./dom.js";
import { count, counted, span, timeOfDay } from "./format.js";
import { budgetList, hostTable, reviewList } from "./panels.js";
import { here, link } from "./place.js";
import { queryTable } from "./queries.js";

/** @import { Overview } from "./api.js" */

const SPANS = { "5m": "5 minutes", "1h": "1 hour", "24h": "24 hours" };

const filter = part("hosts-filter", HTMLInputElement);
const pause = part("pause", HTMLButtonElement);
const live = part("live", HTMLElement);

const chosenSpan = () => Object.keys(SPANS).find((name) => name === here().parameters.span) ?? "5m";

/**
 * Runs `update` again and again while the page can be seen, one run at a time. Returns a way to run it now.
 * @param {number} milliseconds
 * @param {() => Promise<void>} update
 */
function every(milliseconds, update) {
  let [hurried, wake] = [false, () => {}];
  const hurry = () => {
    hurried = true;
    wake();
  };
  (async () => {
    for (;;) {
      hurried = false;
      if (!document.hidden) await update();
      if (hurried) continue;
      await new Promise((resolve) => setTimeout((wake = () => resolve(null)), milliseconds));
    }
  })();
  document.addEventListener("visibilitychange", hurry);
  return hurry;
}

export const refreshOverview = every(1000, async () => {
  try {
    const overview = await ask("overview", { span: chosenSpan(), hosts: filter.value }, AbortSignal.timeout(15_000));
    const { instance, problems } = overview;
    showStatus(instance, problems.length > 0 ? "not ready" : "ready", problems);
    if (here().view === "overview") showOverview(overview);
  } catch (error) {
    showStatus("", "offline", [`This page is out of date: ${failure(error).textContent}.`]);
  }
});

every(15_000, async () => show("reviews", await ask("reviews").then(reviewList, failure)));

filter.addEventListener("input", refreshOverview);
pause.addEventListener("click", () => {
  pause.ariaPressed = String(pause.ariaPressed !== "true");
  refreshOverview();
});

/**
 * @param {string} instance
 * @param {string} status
 * @param {string[]} problems
 */
function showStatus(instance, status, problems) {
  const tone = problems.length > 0 ? "bad" : "good";
  show("status", h("span.dim", {}, instance), h(`span.badge.${tone}`, {}, status));
  show("problems", ...problems.map(failure));
  document.title = ["Politegate", instance, problems.length > 0 && status].filter(Boolean).join(" · ");
}

/** @param {Overview} overview */
function showOverview({ user_agent, purposes, timeline, hosts, budgets, queries }) {
  const facts = Object.entries({ "Sites see": user_agent, Purposes: purposes });
  show("identity", ...facts.map(([name, value]) => h("div", {}, h("dt", {}, name), h("dd", {}, value))));
  const spans = Object.entries(SPANS).map(([span, title]) =>
    h("a", { href: link("overview", { span }), "aria-current": String(span === chosenSpan()) }, title),
  );
  show("spans", ...spans);
  show("tiles", ...tiles(timeline, hosts));
  show("chart", ...chart(timeline));
  show("chart-note", timeline.catching_up ? "reading the log…" : `${span(timeline.step)} a bar, in UTC`);
  show("budgets", budgets ? budgetList(budgets) : empty("The ledger cannot be read."));

  const { rows, matching } = hosts;
  const none = filter.value ? "No host matches." : "No host has been asked for yet.";
  show("hosts", rows.length > 0 ? hostTable(rows) : empty(none));
  show("hosts-note", rows.length < matching ? `${rows.length} of ${count(matching)}` : counted(matching, "host"));

  // A row must not move away from under the pointer or the keyboard.
  const pointedAt = matchMedia("(hover: hover)").matches && live.querySelector("tbody:hover");
  const held = pause.ariaPressed === "true" || pointedAt || live.querySelector(":focus-visible");
  show("live-note", held ? "paused" : "newest first");
  const idle = "No query since the proxy started. Earlier ones are in the log.";
  if (!held) show("live", queries.length > 0 ? queryTable(queries, timeOfDay) : empty(idle));
}
