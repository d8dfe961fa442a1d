// What the admin port answers. Times are RFC 3339 in UTC, and lengths of time are in seconds unless named `_ms`.

/**
 * @typedef {object} Row A query, as far as a list shows it.
 * @property {string} id
 * @property {string} time
 * @property {string} initiator
 * @property {?string} client
 * @property {string} method
 * @property {string} url
 * @property {string} decision
 * @property {?string} reason
 * @property {?string} recorded
 * @property {?number} status
 * @property {number} wait_ms
 * @property {number} bytes
 * @property {?string} paid
 */

/**
 * @typedef {{decision: string, reason: ?string, counts: number[]}} Series
 * @typedef {{start: number, step: number, steps: number, series: Series[], catching_up: boolean}} Timeline
 */

/**
 * @typedef {object} Pace
 * @property {string} key What shares this pace: a host, a domain or an address.
 * @property {number} gap
 * @property {number} longest_gap
 * @property {string} gap_cause
 * @property {number} back_off
 * @property {number} wait
 * @property {string} wait_cause
 * @property {number} waiting
 * @property {number} open
 * @property {number} concurrency
 */

/**
 * @typedef {{left: number, evidence: string}} CoolDown
 * @typedef {{host: string, requests: number, stopped: number, pace: ?Pace, cool_down: ?CoolDown}} Host
 * @typedef {{rows: Host[], matching: number, waiting: number, open: number}} Hosts
 * @typedef {{holder: ?string, spent: string, left: string, share: number}} Account
 * @typedef {{name: string, accounts: Account[], more: number}} Budget
 * @typedef {{domain: string, time: string, requested_delay: number, applied_delay: number}} Review
 */

/**
 * @typedef {object} Overview
 * @property {string} instance
 * @property {string} user_agent
 * @property {string} purposes
 * @property {string[]} problems
 * @property {Timeline} timeline
 * @property {Hosts} hosts
 * @property {?Budget[]} budgets
 * @property {Row[]} queries
 */

/**
 * @typedef {object} Answers
 * @property {Overview} overview
 * @property {{rows: Review[], more: number}} reviews
 * @property {{rows: Row[], more: boolean, damaged: number}} search
 * @property {{row: Row, line: string, robots_txt: ?string}} record
 */

/**
 * Throws the proxy's own words if it says no.
 * @template {keyof Answers} Name
 * @param {Name} name
 * @param {Record<string, string>} [parameters]
 * @param {AbortSignal} [signal]
 * @returns {Promise<Answers[Name]>}
 */
export async function ask(name, parameters, signal) {
  // Not from the document's URL: that may hold the token, and `fetch` refuses such a URL.
  const url = new URL(`api/${name}?${new URLSearchParams(parameters)}`, location.origin + location.pathname);
  const response = await fetch(url, { signal }).catch(() => {
    throw new Error("the proxy does not answer");
  });
  if (!response.ok) throw new Error((await response.text()).trim());
  return response.json();
}
