// The first view: figures, charts, snapshots under way, the servers, the targets, and the tables that matter most.

import { showCharts } from "./charts.js";
import { ago, byId, bytes, count, html, rate, setText, several, time, update } from "./dom.js";
import { ask } from "./login.js";
import { showForemost } from "./tables.js";

function showFigures(stats) {
  const { total, lag, source, queue, checkpoint, last_error: error } = stats;
  const tile = (id, figure, note) => {
    setText(id, figure ?? "–");
    setText(`${id}-note`, note ?? "not known yet");
  };
  const latency = stats.latency.recent;
  const margin = source && (source.margin === null ? "the server sets no limit" : `${bytes(source.margin)} of margin left`);
  tile("rate", `${rate(total.messages_per_second)} /s`, `${bytes(total.bytes_per_second)} a second`);
  tile("lag", time(lag.seconds), lag.bytes === null ? "" : `${bytes(lag.bytes)} of WAL unconfirmed`);
  if (latency) tile("latency", time(latency.p50_ms / 1000), `median; 99% within ${time(latency.p99_ms / 1000)}`);
  else tile("latency", null, "no recent transaction");
  byId("wal").parentElement.hidden = Boolean(stats.is_target);
  byId("latency").previousElementSibling.textContent = `Commit to ${stats.is_target ? "target" : "Kafka"}`;
  tile("wal", source && bytes(source.wal_held), margin);
  if (queue.limit_bytes) {
    const fill = count((100 * queue.used_bytes) / queue.limit_bytes);
    tile("queue", `${fill}%`, `${bytes(queue.used_bytes)} of ${bytes(queue.limit_bytes)}`);
  } else tile("queue");
  setText("checkpoint", checkpoint ? `Checkpoint at ${checkpoint.lsn}, ${ago(checkpoint.at, stats)}` : "");
  setText("last-error", error ? `Last error, ${ago(error.at, stats)}: ${error.cause}` : "");
}

function showSnapshots({ stats, snapshots }) {
  const row = (copy) => {
    const known = copy.rows_estimated !== null;
    const fill = known ? { value: copy.rows / copy.rows_estimated } : {};
    const rows = `${count(copy.rows)}${known ? ` of about ${count(copy.rows_estimated)}` : ""} rows`;
    const left = copy.seconds_left === null ? "" : `${time(copy.seconds_left)} left`;
    const figures = [rows, `${rate(copy.rows_per_second)} /s`, left];
    return html("tr", {},
      html("td", { class: "name" }, copy.table),
      html("td", { class: "wide" }, html("progress", { ...fill, "aria-label": copy.table })),
      ...figures.map((text) => html("td", { class: "number" }, text)));
  };
  byId("snapshots").hidden = stats.snapshots.length === 0;
  setText("snapshots-note", `${count(snapshots.finished)} of ${count(snapshots.all)} finished`);
  update(byId("copies"), stats.snapshots.map(row));
}

const facts = (pairs) => pairs.flatMap(([name, ...value]) => [html("dt", {}, name), html("dd", {}, ...value)]);

function showServers({ stats, database, brokers, has_outside_registry: isOutside }) {
  const heard = (seconds) => html("span", { class: "reading" }, stats.state === "streaming" && seconds > 15 ? `silent for ${time(seconds)}` : "");
  update(byId("servers"), facts([
    [stats.is_target ? "Target" : "Database", html("code", {}, database), heard(stats.source_silent_seconds)],
    ["Brokers", html("code", {}, brokers.join(", ")), heard(stats.kafka_silent_seconds)],
    ["Registry", isOutside ? "outside" : "built in"],
  ]));
}

async function showTargets() {
  const { targets, fault } = await ask("console/targets");
  const lag = ({ messages_behind: behind }) => (behind ? `about ${several(behind, "message")} behind` : "up to date");
  update(byId("targets"), facts(targets.map((target) => [target.name, `${lag(target)}, in ${several(target.topics, "topic")}`])));
  setText("targets-note", fault ?? (targets.length ? "" : "No target has read these topics."));
}

export function showOverview(summary) {
  showFigures(summary.stats);
  showSnapshots(summary);
  showServers(summary);
  byId("targets").parentElement.hidden = Boolean(summary.stats.is_target);
  return Promise.all([ask("stats/history").then(showCharts), showForemost(summary), summary.stats.is_target || showTargets()]);
}
