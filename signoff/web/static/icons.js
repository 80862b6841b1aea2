import { h } from "./dom.js";

const ICONS = {
  alert: "M12 4 3 20h18zM12 10v4M12 17v.1",
  back: "M15 5l-7 7 7 7",
  bolt: "M13 3 5 13.5h6L10 21l9-11h-6.5z",
  chart: "M5 20V11M12 20V4M19 20v-6",
  chat: "M4 5h16v11H10l-4 4v-4H4z",
  check: "M5 13l4.5 4.5L19 7",
  clip: "M19 11.5l-7.3 7.3a4.5 4.5 0 0 1-6.4-6.4l7.6-7.6a3 3 0 0 1 4.3 4.3l-7.5 7.4a1.5 1.5 0 0 1-2.1-2.1L14.5 7.5",
  clock: "M12 3.5a8.5 8.5 0 1 0 .01 0M12 8v4.5l3 1.5",
  cross: "M6.5 6.5l11 11M17.5 6.5l-11 11",
  down: "M12 4v11M7 11l5 5 5-5M5 20h14",
  dot: "M12 9.5a2.5 2.5 0 1 0 .01 0",
  inbox: "M4 13l2.5-8h11l2.5 8v6H4zM4 13h5l1 2.5h4l1-2.5h5",
  leave: "M10 5H5v14h5M15 8l4 4-4 4M19 12H9",
  list: "M9 6h11M9 12h11M9 18h11M4.5 6v.1M4.5 12v.1M4.5 18v.1",
  outside: "M11 6H5v13h13v-6M14 4h6v6M20 4l-9 9",
  pause: "M9 6v12M15 6v12",
  plus: "M12 5v14M5 12h14",
  rules: "M4 7h9M17 7h3M15 4.5v5M4 17h3M11 17h9M9 14.5v5",
  seal: "M12 3l7 3v6c0 4-3 7.5-7 9-4-1.5-7-5-7-9V6zM9 12l2.2 2.2L15 10",
  send: "M12 19V5M6 11l6-6 6 6",
  spinner: "M12 4a8 8 0 1 1-8 8",
  stop: "M8 8h8v8H8z",
  timeline: "M4 6h8M8 12h9M13 18h7",
  undo: "M9 5 4 10l5 5M4 10h10a5 5 0 0 1 0 10h-3",
};

export const icon = (name) =>
  h(
    `svg.icon.${name}-icon`,
    { viewBox: "0 0 24 24", "aria-hidden": "true" },
    h("path", { d: ICONS[name] }),
  );
