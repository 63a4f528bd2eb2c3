// The dialogs that add, change and remove a stored user.

/** @import { Grant, Role, User } from "../types.js" */
import { call, path } from "../api.js";
import { el } from "../dom.js";
import { ask } from "./dialog.js";
import { checkbox, field, input } from "./layout.js";

/** Writes grants as the command line takes them. One with further keys is written as JSON, so that none is lost. @param {Grant[]} grants */
export const grantLines = (grants = []) =>
  grants.flatMap((grant) => {
    const { actions, topic = [], queue = [], ...further } = grant;
    const addresses = [...topic.map((name) => `topic:${name}`), ...queue.map((name) => `queue:${name}`)];
    const plain = Object.keys(further).length === 0 && addresses.every((a) => /^[^\r\n]*\S$/.test(a) && !/^\w+:\s/.test(a));
    return plain ? addresses.map((address) => `${actions.join(",")}=${address}`) : [JSON.stringify(grant)];
  });

/** @param {string} text @returns {Grant[]} */
const parseGrants = (text) =>
  text.split("\n").map((line) => line.trim()).filter(Boolean).map((line) => {
    if (line.startsWith("{")) return JSON.parse(line);
    const [, actions, kind, name] = /^([^=]+)=\s*(topic|queue):\s*(.+)$/.exec(line) ?? [];
    if (!name) throw new Error(`Cannot read “${line}”. Write actions and an address, such as publish,subscribe=topic:lab/#`);
    return { actions: actions.split(",").map((action) => action.trim()), [kind]: [name] };
  });

/** Refuses to act on a user that somebody else has changed since the dialog opened. @param {User} user @param {AbortSignal} signal */
async function checkUnchanged(user, signal) {
  /** @type {{users: User[]}} */
  const { users } = await call("GET", "users", { signal, query: { search: user.name, after: [...user.name].slice(0, -1).join(""), limit: 10000 } });
  if (JSON.stringify(users.find((u) => u.name === user.name)) !== JSON.stringify(user)) {
    throw new Error("Somebody else has changed this user meanwhile. Cancel, and open it again.");
  }
}

/** @param {User | undefined} user none for a new one @param {Role[]} roles @param {() => void} done */
export function editUser(user, roles, done) {
  const name = input({ name: "name", required: true });
  const password = input({ type: "password", name: "new-password", autocomplete: "new-password", placeholder: user ? "Unchanged" : "None, as for a certificate" });
  const admin = input({ type: "checkbox", name: "admin", checked: user?.admin });
  const boxes = [...new Set([...roles.map((r) => r.name), ...(user?.roles ?? [])])].map((role) =>
    input({ type: "checkbox", name: "role", value: role, checked: user?.roles.includes(role) }));
  const [allow, deny] = /** @type {const} */ (["allow", "deny"]).map((key) =>
    el("textarea", { name: key, rows: 2, spellcheck: "false", placeholder: "publish,subscribe=topic:lab/#" }, grantLines(user?.[key]).join("\n")));
  const connections = input({ name: "max_connections", value: user?.max_connections, placeholder: "2 or none" });
  const rate = input({ name: "max_rate", value: user?.max_rate, placeholder: "100/s or none" });
  ask({
    title: user ? `Edit ${user.name}` : "New user",
    content: [
      !user && field("Name", name), field("Password", password), checkbox("Admin: may do everything", admin),
      boxes.length > 0 && el("div", { class: "named", role: "group", "aria-label": "Roles" }, el("strong", {}, "Roles"), ...boxes.map((box) => checkbox(box.value, box))),
      field("Allow, one a line", allow), field("Deny, one a line", deny),
      el("div", { class: "fields" }, field("Max connections", connections), field("Max rate", rate)),
    ],
    verb: user ? "Save" : "Add",
    async act(signal) {
      const body = {
        password: password.value || undefined, admin: admin.checked, roles: boxes.filter((box) => box.checked).map((box) => box.value),
        allow: parseGrants(allow.value), deny: parseGrants(deny.value), jids: user?.jids, listeners: user?.listeners,
        max_connections: connections.value.trim() || undefined, max_rate: rate.value.trim() || undefined,
      };
      if (user) await checkUnchanged(user, signal);
      /** @type {User & {warnings?: string[]}} */
      const stored = await call("PUT", path`users/${user?.name ?? name.value.trim()}`, { signal, body, query: { new: !user } });
      done();
      return [`Stored ${stored.name}.`, ...(stored.warnings ?? [])].join(" ");
    },
  });
}

/** @param {User} user @param {() => void} done */
export function removeUser(user, done) {
  ask({
    title: `Remove ${user.name}?`,
    content: [el("p", {}, "Its clients are disconnected, and can no longer log in. What is stored for its XMPP account is deleted.")],
    verb: "Remove",
    danger: true,
    async act(signal) {
      await call("DELETE", path`users/${user.name}`, { signal });
      done();
      return `Removed ${user.name}.`;
    },
  });
}
