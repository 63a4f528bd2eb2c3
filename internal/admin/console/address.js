// What a view keeps in the address, so that Back and a reload find it again.

/** The query that each route had last. @type {Map<string, string>} */
const queries = new Map();

function current() {
  const [route, query] = location.hash.split("?");
  return { route, query: new URLSearchParams(query) };
}

/** @param {string} route @param {URLSearchParams} query */
const join = (route, query) => (query.size > 0 ? `${route}?${query}` : route);

/** @param {string} key */
export const recall = (key) => current().query.get(key) ?? "";

/** @param {string} key @param {string} value an empty one is left out */
export function remember(key, value) {
  const { route, query } = current();
  if (value) query.set(key, value);
  else query.delete(key);
  history.replaceState(null, "", join(route, query) || "#");
}

/** Changes the route, keeps the query, and starts no new visit. @param {string} route such as #/topics/a */
export const rename = (route) => history.replaceState(null, "", join(route, current().query));

/** Returns a route with the query that it had when it was left. @param {string} route */
export const asLeft = (route) => join(route, new URLSearchParams(queries.get(route)));

addEventListener("hashchange", (event) => {
  const [route, query] = new URL(event.oldURL).hash.split("?");
  queries.set(route, query ?? "");
});
