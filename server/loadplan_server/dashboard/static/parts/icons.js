// Line drawings on a 16 by 16 grid.

const SVG = "http://www.w3.org/2000/svg";
const RING = "M8 1.75a6.25 6.25 0 1 0 0 12.5a6.25 6.25 0 0 0 0-12.5z";

const PATHS = {
  ring: RING,
  check: `${RING}M5.3 8.2l1.9 1.9 3.5-3.9`,
  cross: "M5.4 1.75h5.2l3.65 3.65v5.2l-3.65 3.65H5.4L1.75 10.6V5.4zM5.8 5.8l4.4 4.4M10.2 5.8l-4.4 4.4",
  spinner: "M8 1.75A6.25 6.25 0 1 1 1.75 8",
  clock: `${RING}M8 4.75V8l2.2 1.4`,
  warning: "M8 2l6.5 11.5h-13zM8 6.5v3.2M8 11.6v.1",
  question: `${RING}M6.2 6.4a1.8 1.8 0 1 1 2.7 1.5c-.6.4-.9.6-.9 1.2M8 11.3v.1`,
  pause: "M5.5 3.5v9M10.5 3.5v9",
  stop: "M3.5 3.5h9v9h-9z",
  play: "M4.5 2.75l8.5 5.25-8.5 5.25z",
  skip: "M3 3.5l6.5 4.5L3 12.5zM12.5 3.5v9",
  undo: "M5.5 2.5l-3 3 3 3M2.5 5.5h7a4 4 0 0 1 0 8H6",
  restart: "M13.5 2v3.5H10M13.2 5.5A5.7 5.7 0 1 0 13.6 9",
  slash: `${RING}M3.7 12.3l8.6-8.6`,
  chevron: "M6 3.5L10.5 8 6 12.5",
  copy: "M5.75 5.75h8v8h-8zM10.25 3.5V2.25h-8v8H3.5",
  download: "M8 2v8M4.5 7L8 10.5 11.5 7M2.5 13.5h11",
  theme: "M13.5 9.5A6 6 0 1 1 6.5 2.5a4.8 4.8 0 0 0 7 7z",
  keyboard: "M1.5 4h13v8h-13zM4.5 6.7h.1M8 6.7h.1M11.4 6.7h.1M5.5 9.5h5",
  leave: "M6.5 2.5h-4v11h4M6.5 8H14M11 5l3 3-3 3",
};

export function icon(name) {
  const svg = document.createElementNS(SVG, "svg");
  svg.setAttribute("viewBox", "0 0 16 16");
  svg.setAttribute("class", `icon icon-${name}`);
  svg.setAttribute("aria-hidden", "true");
  svg.appendChild(document.createElementNS(SVG, "path")).setAttribute("d", PATHS[name]);
  return svg;
}
