// Users and roles. Those of the configuration file are shown, and stay the file's.

/** @import { Page, Rights, Role, User, Visit } from "../types.js" */
/** @import { Column } from "../parts/table.js" */
import { call } from "../api.js";
import { el, patch } from "../dom.js";
import { counted } from "../format.js";
import { editRole, editUser, grantLines, removeRole, removeUser } from "../parts/account.js";
import { badge, button, card, empty, heading, problem } from "../parts/layout.js";
import { pager, searchBox, table, tally } from "../parts/table.js";
import { poll } from "../poll.js";

/** @param {Rights} r */
function rights(r) {
  const lines = [
    ...grantLines(r.allow).map((line) => `allow ${line}`), ...grantLines(r.deny).map((line) => `deny ${line}`),
    r.max_connections && `max_connections ${r.max_connections}`, r.max_rate && `max_rate ${r.max_rate}`,
  ].filter(Boolean);
  return el("div", { class: "two-lines" }, ...lines.map((line) => el("code", {}, line)), lines.length === 0 && "–");
}

/** @param {Rights} r */
const named = (r) => el("span", { class: "named" }, el("strong", {}, r.name), r.admin && badge("admin", "accent"));

/** @param {boolean} stored @param {() => void} edit @param {() => void} remove */
const actions = (stored, edit, remove) =>
  stored ? el("div", { class: "actions" }, button("Edit", edit, "small"), button("Remove", remove, "small danger")) : badge("in the file");

/** @param {Visit} visit */
export function usersView({ root, me, signal }) {
  if (!me.admin) {
    root.append(heading("Users", null), el("section", { class: "card" }, empty("lock", "Only an admin sees users", "Sign in as one to manage them.")));
    return;
  }
  const [list, roleList, total, trouble] = [el("div"), el("div"), el("span", { class: "muted" }), problem()];
  const pages = pager(() => refresh());
  const search = searchBox("Search users", pages.rewind);
  /** @type {Role[]} */
  let roles = [];
  root.append(
    heading("Users", "Change stored users and roles here. For the others, edit the configuration file.", !!me.user && button("New user", () => editUser(undefined, roles, refresh), "primary")),
    trouble.element,
    el("section", { class: "card" }, el("div", { class: "card-head" }, search.element, total), list, pages.element),
    card("Roles", !!me.user && button("New role", () => editRole(undefined, refresh), "small"), roleList));

  /** @type {Column<User>[]} */
  const columns = [
    { title: "User", cell: named },
    { title: "Roles", kind: "minor", cell: (u) => u.roles.join(", ") || "–" },
    { title: "Password", kind: "minor", cell: (u) => u.password_kind },
    { title: "Own rights", kind: "minor", cell: rights },
    { title: "Actions", kind: "action", cell: (u) => actions(u.stored, () => editUser(u, roles, refresh), () => removeUser(u, refresh)) },
  ];
  /** @type {Column<Role>[]} */
  const roleColumns = [
    { title: "Role", cell: named },
    { title: "Rights", kind: "minor", cell: rights },
    { title: "Users", kind: "number", cell: (r) => tally(r.users) },
    { title: "Actions", kind: "action", cell: (r) => actions(r.stored, () => editRole(r, refresh), () => removeRole(r, refresh)) },
  ];
  const refresh = poll(signal, 5000, async (signal) => {
    /** @type {[Page & {users: User[]}, {roles: Role[]}]} */
    const [page, answer] = await Promise.all([
      call("GET", "users", { signal, query: { search: search.text(), after: pages.after(), limit: 25 } }), call("GET", "roles", { signal })]);
    roles = answer.roles;
    pages.show(page.users.length, page);
    patch(total, counted(page.total, "user"));
    // A row's buttons hold its user or role, so one that has changed gets a new row.
    if (page.total > 0) patch(list, table(columns, page.users, (u) => JSON.stringify(u)));
    else if (search.text()) patch(list, empty("search", "No user matches", "The search looks at names."));
    else patch(list, empty("users", "No users", "Give the configuration file a user with admin: true, and reload. That user can add more here."));
    patch(roleList, roles.length > 0 ? table(roleColumns, roles, (r) => JSON.stringify(r)) : empty("users", "No roles", "A role gives the same rights to many users."));
  }, trouble.report);
}
