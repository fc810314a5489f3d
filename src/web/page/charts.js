// The charts of the last ten minutes.

import { byId, clock, rate, setText, svg, time } from "./dom.js";

let samples = [];

const charts = [
  { id: "rate", value: (sample) => sample.messages_per_second, format: rate, least: 10 },
  { id: "lag", value: (sample) => sample.lag_seconds, format: time, least: 0.1 },
];

function roundUp(number) {
  const unit = 10 ** Math.floor(Math.log10(number));
  return unit * ([1, 2, 3, 4, 6, 8].find((step) => step * unit >= number) ?? 10);
}

function drawChart({ id, value, format, least, pointer }) {
  const node = byId(`${id}-chart`);
  if (samples.length === 0 || node.clientWidth === 0) return;
  const [left, right, top, bottom] = [66, node.clientWidth - 4, 8, node.clientHeight - 22];
  const end = samples.at(-1).at_ms;
  const span = Math.max(end - samples[0].at_ms, 60_000);
  const highest = roundUp(Math.max(least, ...samples.map(value)));
  const x = (sample) => right - ((end - sample.at_ms) / span) * (right - left);
  const y = (number) => bottom - (number / highest) * (bottom - top);
  const curve = `M${samples.map((sample) => `${x(sample).toFixed(1)},${y(value(sample)).toFixed(1)}`).join("L")}`;
  const nearer = (a, b) => (Math.abs(x(a) - pointer) <= Math.abs(x(b) - pointer) ? a : b);
  const marked = pointer === undefined ? samples.at(-1) : samples.reduce(nearer);
  node.replaceChildren(
    ...[0, highest / 2, highest].flatMap((level) => [
      svg("line", { x1: left, x2: right, y1: y(level), y2: y(level) }),
      svg("text", { x: left - 8, y: y(level) + 4, "text-anchor": "end" }, format(level)),
    ]),
    ...["start", "middle", "end"].map((anchor, i) =>
      svg("text", { x: left + (i * (right - left)) / 2, y: bottom + 18, "text-anchor": anchor }, clock(end - span * (1 - i / 2)))),
    svg("path", { class: "area", d: `${curve}V${bottom}H${x(samples[0])}Z` }),
    svg("path", { class: "curve", d: curve }),
    svg("circle", { cx: x(marked), cy: y(value(marked)), r: 3 }),
  );
  setText(`${id}-reading`, pointer === undefined ? "" : `${format(value(marked))} at ${clock(marked.at_ms)}`);
}

export function showCharts(latest) {
  samples = latest;
  charts.forEach((chart) => drawChart(chart));
}

for (const chart of charts) {
  const node = byId(`${chart.id}-chart`);
  const point = (pointer) => drawChart(Object.assign(chart, { pointer }));
  node.addEventListener("pointermove", (event) => point(event.clientX - node.getBoundingClientRect().left));
  node.addEventListener("pointerleave", () => point(undefined));
  new ResizeObserver(() => drawChart(chart)).observe(node);
}
