// The dialogs that add, change and remove a stored user or role.

/** @import { Grant, Rights, Role, User } from "../types.js" */
import { call, path } from "../api.js";
import { el } from "../dom.js";
import { counted } from "../format.js";
import { ask, askCounted } from "./dialog.js";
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

/** The fields that a user and a role both have. @param {Rights | undefined} rights */
function rightsFields(rights) {
  const admin = input({ type: "checkbox", name: "admin", checked: rights?.admin });
  const [allow, deny] = /** @type {const} */ (["allow", "deny"]).map((key) =>
    el("textarea", { name: key, rows: 2, spellcheck: "false", placeholder: "publish,subscribe=topic:lab/#" }, grantLines(rights?.[key]).join("\n")));
  const connections = input({ name: "max_connections", value: rights?.max_connections, placeholder: "2 or none" });
  const rate = input({ name: "max_rate", value: rights?.max_rate, placeholder: "100/s or none" });
  return {
    content: [
      checkbox("Admin: may do everything", admin), field("Allow, one a line", allow), field("Deny, one a line", deny),
      el("div", { class: "fields" }, field("Max connections", connections), field("Max rate", rate)),
    ],
    read: () => ({
      admin: admin.checked, allow: parseGrants(allow.value), deny: parseGrants(deny.value),
      max_connections: connections.value.trim() || undefined, max_rate: rate.value.trim() || undefined,
    }),
  };
}

/** Stores a user or a role, and returns the words for that. @param {string} route @param {object} body @param {boolean} isNew @param {AbortSignal} signal */
async function store(route, body, isNew, signal) {
  /** @type {{name: string, warnings?: string[]}} */
  const stored = await call("PUT", route, { signal, body, query: { new: isNew } });
  return [`Stored ${stored.name}.`, ...(stored.warnings ?? [])].join(" ");
}

/** Refuses to act on a user that somebody else has changed since the dialog opened. @param {User} user @param {AbortSignal} signal */
async function checkUserUnchanged(user, signal) {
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
  const boxes = [...new Set([...roles.map((r) => r.name), ...(user?.roles ?? [])])].map((role) =>
    input({ type: "checkbox", name: "role", value: role, checked: user?.roles.includes(role) }));
  const rights = rightsFields(user);
  ask({
    title: user ? `Edit ${user.name}` : "New user",
    content: [
      !user && field("Name", name), field("Password", password),
      boxes.length > 0 && el("div", { class: "named", role: "group", "aria-label": "Roles" }, el("strong", {}, "Roles"), ...boxes.map((box) => checkbox(box.value, box))),
      ...rights.content,
    ],
    verb: user ? "Save" : "Add",
    async act(signal) {
      const body = {
        password: password.value || undefined, roles: boxes.filter((box) => box.checked).map((box) => box.value),
        jids: user?.jids, listeners: user?.listeners, ...rights.read(),
      };
      if (user) await checkUserUnchanged(user, signal);
      return store(path`users/${user?.name ?? name.value.trim()}`, body, !user, signal).finally(done);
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

/** Is checkUserUnchanged for a role, whose users may come and go. @param {Role} role @param {AbortSignal} signal */
async function checkRoleUnchanged(role, signal) {
  /** @type {{roles: Role[]}} */
  const { roles } = await call("GET", "roles", { signal });
  if (JSON.stringify({ ...roles.find((r) => r.name === role.name), users: role.users }) !== JSON.stringify(role)) {
    throw new Error("Somebody else has changed this role meanwhile. Cancel, and open it again.");
  }
}

/** @param {Role | undefined} role none for a new one @param {() => void} done */
export function editRole(role, done) {
  const name = input({ name: "name", required: true });
  const rights = rightsFields(role);
  ask({
    title: role ? `Edit the role ${role.name}` : "New role",
    content: [role ? el("p", {}, "A change applies at once to all who have this role.") : field("Name", name), ...rights.content],
    verb: role ? "Save" : "Add",
    async act(signal) {
      const body = rights.read();
      if (role) await checkRoleUnchanged(role, signal);
      return store(path`roles/${role?.name ?? name.value.trim()}`, body, !role, signal).finally(done);
    },
  });
}

/** @param {Role} role @param {() => void} done */
export function removeRole(role, done) {
  const route = path`roles/${role.name}`;
  askCounted({
    title: `Remove the role ${role.name}?`,
    danger: true,
    async plan(signal) {
      /** @type {{users: number}} */
      const { users } = await call("DELETE", route, { signal, query: { dry_run: true } });
      return {
        content: [el("p", {}, users > 0 ? `${counted(users, "user")} will lose what this role allows and denies.` : "No listed or connected user has it.")],
        verb: users > 0 ? `Remove from ${counted(users, "user")}` : "Remove",
        async act(signal) {
          await call("DELETE", route, { signal, query: { limit: users } });
          done();
          return `Removed ${role.name}.`;
        },
      };
    },
  });
}
