// What the list of clients and a client's page share.

/** @import { Client } from "../types.js" */
import { call, path } from "../api.js";
import { el } from "../dom.js";
import { ask } from "./dialog.js";

/** @param {Client} c */
export const nameOf = (c) => c.name || `Client ${c.id}`;

/** @param {Client} client @param {() => void} done */
export function disconnect(client, done) {
  ask({
    title: `Disconnect ${nameOf(client)}?`,
    content: [el("p", {}, "Its unacked messages go back to their queues. It may connect again at once.")],
    verb: "Disconnect",
    danger: true,
    async act(signal) {
      await call("DELETE", path`clients/${client.id}`, { signal });
      done();
      return `Disconnected ${nameOf(client)}.`;
    },
  });
}
