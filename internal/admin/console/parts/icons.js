// Line icons on a grid of 20.

import { svg } from "../dom.js";

/** @type {Record<string, string>} */
const paths = {
  overview: "M2 10h3.5l2.5-6 4 12 2.5-6H18",
  queues: "M3 3.5h14v4H3zM3 11h14M3 14h14M3 17h9",
  topics: "M10 9a1 1 0 100 2 1 1 0 000-2M6.5 6.5a5 5 0 000 7M13.5 6.5a5 5 0 010 7M4 4a8.5 8.5 0 000 12M16 4a8.5 8.5 0 010 12",
  exchanges: "M2.5 10H8M8 10l4-6h5.5M8 10h9.5M8 10l4 6h5.5",
  dead: "M17.5 9V4.5h-15v11H10M2.5 5l7.5 6 7.5-6M13.5 12.5l4 4M17.5 12.5l-4 4",
  clients: "M7 2.5V6M13 2.5V6M4.5 6h11v3a5.5 5.5 0 01-11 0zM10 14.5V18",
  users: "M10 3a3.2 3.2 0 100 6.4A3.2 3.2 0 0010 3M3.5 17a6.5 5 0 0113 0z",
  links: "M3 6.5h14l-3.5-3.5M17 13.5H3l3.5 3.5",
  cluster: "M8 2.5h4v4H8zM2.5 13h4v4h-4zM13.5 13h4v4h-4zM8.5 6.5L5 13M11.5 6.5L15 13M6.5 15h7",
  theme: "M16.5 11.5A7 7 0 118.5 3.5a5.7 5.7 0 008 8z",
  leave: "M8 3.5H4v13h4M8 10h9M13.5 6.5L17 10l-3.5 3.5",
  search: "M9 3.5a5.5 5.5 0 100 11 5.5 5.5 0 000-11M13 13l4 4",
  copy: "M7.5 7.5H17V17H7.5zM12.5 4.5V3H3v9.5h1.5",
  alert: "M10 3l8 14H2zM10 8.5v3.5M10 14.5v.01",
  check: "M4 10.5l4 4 8-9",
  lock: "M4.5 9h11v8h-11zM7 9V6a3 3 0 016 0v3",
  next: "M7.5 4.5L13 10l-5.5 5.5",
  previous: "M12.5 4.5L7 10l5.5 5.5",
};

/** @param {string} name */
export const icon = (name) => svg("svg", { class: "icon", viewBox: "0 0 20 20", "aria-hidden": "true" }, svg("path", { d: paths[name] }));
