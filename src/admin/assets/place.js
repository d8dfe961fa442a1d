// Where the reader is lives in the URL's fragment, so every search and every record can be linked to.

export function here() {
  const [, view, query] = location.hash.match(/^#(\w*)\??(.*)/) ?? [];
  const { record, ...parameters } = Object.fromEntries(new URLSearchParams(query));
  return { view: view === "search" ? view : "overview", parameters, record };
}

/**
 * @param {string} view
 * @param {Record<string, string>} parameters
 */
export function link(view, parameters) {
  const query = String(new URLSearchParams(Object.entries(parameters).filter(([, value]) => value)));
  return `#${view}${query && "?"}${query}`;
}

/**
 * The same place with this record open, or with none.
 * @param {string} record
 */
export function withRecord(record) {
  const { view, parameters } = here();
  return link(view, { ...parameters, record });
}
