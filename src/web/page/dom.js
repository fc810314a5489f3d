// Names and values come from the database, so text enters the page only as text nodes, never as markup.

export const byId = (id) => document.getElementById(id);
export function setText(id, text) {
  if (byId(id).textContent !== text) byId(id).textContent = text;
}

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.filter((child) => child !== null && child !== undefined && child !== false));
  return node;
}
export const html = (tag, attributes, ...children) => filled(document.createElement(tag), attributes, children);
export const svg = (tag, attributes, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

// Leaves alone what has not changed, so that selected text stays selected, and a button keeps the focus.
export function update(parent, nodes) {
  const old = [...parent.children];
  nodes.forEach((node, i) => {
    if (!old[i]) parent.append(node);
    else if (old[i].isEqualNode(node)) return;
    else if (node.tagName === "TR") update(old[i], [...node.children]);
    else old[i].replaceWith(node);
  });
  old.slice(nodes.length).forEach((node) => node.remove());
}

export const count = (number) => Math.round(number).toLocaleString("en-US");
export const several = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
export const rate = (number) => (number > 0 && number < 9.95 ? number.toFixed(1) : count(number));
export const clock = (ms) => new Date(ms).toLocaleTimeString([], { hourCycle: "h23" });
export const moment = (at) => (at ? `${new Date(at).toLocaleDateString("sv")} ${clock(at)}` : "");

export function bytes(number) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(number, 1)) / 10));
  return `${(number / 1024 ** power).toFixed(power ? 1 : 0)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

export function time(seconds) {
  const two = (large, largeUnit, small, smallUnit) =>
    `${Math.floor(seconds / large)} ${largeUnit} ${Math.floor((seconds % large) / small)} ${smallUnit}`;
  if (seconds <= 0) return "0 s";
  if (seconds < 1) return `${+(seconds * 1000).toFixed(seconds < 0.01 ? 1 : 0)} ms`;
  if (seconds < 60) return `${+seconds.toFixed(seconds < 10 ? 1 : 0)} s`;
  if (seconds < 3600) return two(60, "min", 1, "s");
  return seconds < 86400 ? two(3600, "h", 60, "min") : two(86400, "d", 3600, "h");
}

export const ago = (then, stats) => `${time((Date.parse(stats.at) - Date.parse(then)) / 1000)} ago`;

// Returns a function that says whether no later call has been made, so that a slow answer does not replace a newer one.
export function turns() {
  let last = 0;
  return () => {
    const own = ++last;
    return () => own === last;
  };
}
