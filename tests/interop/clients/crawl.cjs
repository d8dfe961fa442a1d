// Fetches a page, then all its links at once: node crawl.cjs CLIENT URL
"use strict";

const http = require("node:http");
const https = require("node:https");
const { text } = require("node:stream/consumers");

/** @typedef {{status: number | undefined, body: string}} Page */

/**
 * @param {URL} url
 * @param {boolean} ownAgent
 * @returns {Promise<Page>}
 */
async function builtIn(url, ownAgent) {
  const { get, Agent } = url.protocol === "https:" ? https : http;
  const options = ownAgent ? { agent: new Agent({ keepAlive: true }) } : {};
  /** @type {http.IncomingMessage} */
  const response = await new Promise((resolve, reject) => get(url, options, resolve).on("error", reject));
  return { status: response.statusCode, body: await text(response) };
}

/** @type {Record<string, (url: URL) => Promise<Page>>} */
const clients = {
  async fetch(url) {
    const response = await fetch(url);
    return { status: response.status, body: await response.text() };
  },
  https: (url) => builtIn(url, false),
  agent: (url) => builtIn(url, true),
  async axios(url) {
    const response = await require("axios").get(url.href, { validateStatus: null });
    return { status: response.status, body: response.data };
  },
};

const get = clients[process.argv[2]];
const start = new URL(process.argv[3]);
get(start).then(({ body }) => {
  for (const [, link] of body.matchAll(/href="(.*?)"/g)) {
    get(new URL(link, start)).then(({ status }) => console.log(`${status} ${link}`));
  }
});
