// Calls to the admin API, and the login that they carry.

/** @import { Message } from "./types.js" */

// The login lasts as long as the tab. No cookie holds it, so no other site can make the browser send it.
const loginKey = "bridge.login";

/** An answer that is not a success. Its status is 0 if the broker could not be reached. */
export class Refusal extends Error {
  /** @param {number} status @param {string} message @param {number} [progress] the messages that were moved before it */
  constructor(status, message, progress = 0) {
    super(message);
    this.status = status;
    this.progress = progress;
  }
}

/** @param {string} user @param {string} password */
export function basic(user, password) {
  return "Basic " + btoa(String.fromCharCode(...new TextEncoder().encode(`${user}:${password}`)));
}

export const login = {
  get: () => sessionStorage.getItem(loginKey),
  set: (/** @type {string} */ header) => sessionStorage.setItem(loginKey, header),
  /** Forgets the login, and tells the shell to ask for one. */
  end() {
    sessionStorage.removeItem(loginKey);
    dispatchEvent(new Event("signedout"));
  },
};

/**
 * Builds a path under the API, escaping each value.
 * @param {TemplateStringsArray} parts @param {...(string | number)} names
 */
export function path(parts, ...names) {
  return String.raw({ raw: parts }, ...names.map(encodeURIComponent));
}

/**
 * @typedef {{query?: Record<string, string | number | boolean>, body?: object, signal?: AbortSignal, as?: string}} Options
 * @param {string} method @param {string} route @param {Options} options
 */
async function open(method, route, { query = {}, body, signal, as }) {
  const parameters = new URLSearchParams(Object.entries(query).filter(([, v]) => v !== "").map(([k, v]) => [k, String(v)]));
  // A browser takes . and .. for folders, however they are escaped.
  route = route.replace(/(?<=^\w+\/)\.\.?(?=\/|$)/, (name) => (parameters.set("name", name), "-"));
  const authorization = as ?? login.get();
  let response;
  try {
    // Without "omit" the browser would answer a 401 with a dialog of its own.
    response = await fetch(`api/v1/${route}?${parameters}`, {
      method, signal, credentials: "omit", body: body && JSON.stringify(body), headers: authorization ? { authorization } : {},
    });
  } catch (error) {
    throw signal?.aborted ? error : new Refusal(0, "The broker cannot be reached.");
  }
  if (response.ok) return response;
  if (response.status === 401 && !as) login.end(); // also if an open broker has gained users
  const failure = await response.json().catch(() => ({}));
  throw new Refusal(response.status, failure.error ?? `The broker answered ${response.status}.`, failure.moved ?? failure.redriven);
}

/**
 * @template T
 * @param {string} method @param {string} route @param {Options} [options]
 * @returns {Promise<T>}
 */
export async function call(method, route, options = {}) {
  const response = await open(method, route, options);
  return response.status === 204 ? /** @type {T} */ (undefined) : response.json();
}

/**
 * Follows a stream of JSON lines until the signal ends, or throws why it could not go on.
 * @template Line
 * @param {string} route @param {Options} options @param {(lines: Line[]) => void} receive is first called once the stream has begun
 */
export async function follow(route, options, receive) {
  const response = await open("GET", route, options);
  const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = "", chunk; (chunk = await reader?.read()) && !chunk.done; ) {
    const lines = (rest + chunk.value).split("\n");
    rest = lines.pop() ?? "";
    const events = lines.filter(Boolean).map((line) => JSON.parse(line));
    receive(events.filter((event) => !event.error));
    const failure = events.find((event) => event.error);
    if (failure) throw new Refusal(0, failure.error);
  }
  throw new Refusal(0, "The broker closed the stream.");
}

/**
 * Follows a filter.
 * @param {Record<string, string | number>} query @param {AbortSignal} signal
 * @param {(messages: Message[], skipped: number) => void} receive is first called once the subscription holds
 */
export const tail = (query, signal, receive) =>
  follow("tail", { query, signal }, (/** @type {(Message & {skipped?: number})[]} */ events) =>
    receive(events.filter((event) => event.id), events.reduce((n, event) => n + (event.skipped ?? 0), 0)));
