// The nodes of a cluster, and the health of its partitions.

/** @import { Cluster, Member, Partition, Replica, Visit } from "../types.js" */
import { call } from "../api.js";
import { el, patch } from "../dom.js";
import { size } from "../format.js";
import { badge, banner, card, empty, heading, problem } from "../parts/layout.js";
import { table } from "../parts/table.js";
import { poll } from "../poll.js";

/** @param {Visit} visit */
export function clusterView({ root, signal }) {
  const [list, trouble] = [el("div", { class: "stack" }), problem()];
  root.append(heading("Cluster", "Each queue and each session lives in one partition. One node owns it, and the others stand by to take over."), trouble.element, list);
  poll(signal, 1000, async (signal) => {
    /** @type {Cluster} */
    const cluster = await call("GET", "cluster", { signal });
    patch(list, ...(cluster.nodes.length > 0
      ? [!!cluster.mismatch && banner("danger", `The nodes cannot serve together: ${cluster.mismatch}.`), partitionsCard(cluster), nodesCard(cluster)]
      : [el("section", { class: "card" }, empty("cluster", "This is a single node", "Three nodes with a cluster block in their files outlive the loss of one."))]));
  }, trouble.report);
}

/** @param {Cluster} cluster */
function partitionsCard({ partitions }) {
  /** @param {Partition} partition */
  const health = ({ health }) => badge(health, health === "healthy" ? "good" : health === "degraded" ? "warning" : "danger");
  /** @param {Replica} replica */
  const state = ({ name, leader, current }) => (leader ? badge(`${name} leads`, "accent") : current ? badge(`${name} current`, "good") : badge(`${name} behind`, "warning"));
  return card("Partitions", false, table([
    { title: "Partition", cell: (p) => String(p.number) },
    { title: "Health", cell: health },
    { title: "Owner", cell: (p) => p.owner || "None" },
    { title: "Size", cell: (p) => size(p.bytes), kind: "number" },
    { title: "Replicas", cell: (p) => (p.replicas.length > 0 ? el("span", { class: "named" }, ...p.replicas.map(state)) : "No leader answers"), kind: "minor" },
  ], partitions, (p) => String(p.number)));
}

/** @param {Cluster} cluster */
function nodesCard({ node, nodes, partitions }) {
  /** @param {Member} member */
  function state({ name, up }) {
    if (!up) return badge("down", "danger");
    return partitions.every((p) => p.warm.includes(name)) ? badge("up", "good") : badge("catching up", "warning");
  }
  return card("Nodes", el("span", { class: "muted" }, `as ${node} sees them`), table([
    { title: "Node", cell: (n) => n.name },
    { title: "State", cell: state },
    { title: "Owns", cell: (n) => partitions.filter((p) => p.owner === n.name).map((p) => p.number).join(", ") },
    { title: "Version", cell: (n) => n.version, kind: "minor" },
    { title: "Configuration", cell: (n) => n.up && (n.same_config ? "same" : badge("differs", "warning")) },
  ], nodes, (n) => n.name));
}
