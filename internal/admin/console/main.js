// Signs in, then shows the view that the address names.

/** @import { Identity, Visit } from "./types.js" */
import { call, Refusal } from "./api.js";
import { shell } from "./shell.js";
import { applyTheme } from "./theme.js";
import { clientView } from "./views/client.js";
import { clientsView } from "./views/clients.js";
import { clusterView } from "./views/cluster.js";
import { deadView } from "./views/dead.js";
import { exchangesView } from "./views/exchanges.js";
import { linksView } from "./views/links.js";
import { loginView } from "./views/login.js";
import { overviewView } from "./views/overview.js";
import { queueView } from "./views/queue.js";
import { queuesView } from "./views/queues.js";
import { topicsView } from "./views/topics.js";
import { usersView } from "./views/users.js";

/** @typedef {{id: string, title: string, view: (visit: Visit) => void, forAdmins?: boolean}} Section */

/** @type {Section[]} */
const sections = [
  { id: "overview", title: "Overview", view: overviewView },
  { id: "queues", title: "Queues", view: (visit) => (visit.name ? queueView(visit) : queuesView(visit)) },
  { id: "topics", title: "Topics", view: topicsView },
  { id: "exchanges", title: "Exchanges", view: exchangesView },
  { id: "dead", title: "Dead letters", view: deadView },
  { id: "clients", title: "Clients", view: (visit) => (visit.name ? clientView(visit) : clientsView(visit)) },
  { id: "users", title: "Users", view: usersView, forAdmins: true },
  { id: "links", title: "Links", view: linksView },
  { id: "cluster", title: "Cluster", view: clusterView },
];

/** Reads #/SECTION/NAME?QUERY. */
function address() {
  const [route, query] = location.hash.split("?");
  const [, id, escaped = ""] = route.split("/");
  const section = sections.find((s) => s.id === id) ?? sections[0];
  try {
    return { section, name: decodeURIComponent(escaped), query: new URLSearchParams(query) };
  } catch {
    return { section, name: escaped, query: new URLSearchParams(query) }; // typed by hand, with a bare %
  }
}

/** Runs the console until the user signs out. @param {Identity} me */
async function run(me) {
  const session = new AbortController();
  const frame = shell(sections.filter((s) => me.admin || !s.forAdmins), me, session.signal);
  let visit = new AbortController();
  function show() {
    visit.abort();
    visit = new AbortController();
    document.querySelector("dialog")?.close();
    const { section, name, query } = address();
    document.title = [name, section.title, "Bridge"].filter(Boolean).join(" · ");
    const root = frame.open(section.id);
    section.view({ root, name, query, me, signal: visit.signal });
    return root;
  }
  show();
  addEventListener("hashchange", () => {
    const root = show();
    if (!root.contains(document.activeElement)) root.focus({ preventScroll: true });
  }, { signal: session.signal });

  await new Promise((resolve) => addEventListener("signedout", resolve, { once: true }));
  document.querySelector("dialog")?.close();
  visit.abort();
  session.abort();
}

applyTheme();
/** @type {Identity} */
let me = await call("GET", "me").catch((error) => loginView(error instanceof Refusal && error.status === 401 ? undefined : error));
for (;;) {
  await run(me);
  me = await loginView();
}
