// The list of all tables. The service filters, orders and pages it.

import { ago, byId, count, html, rate, setText, several, turns, update } from "./dom.js";
import { ask, isLoggedIn } from "./login.js";

const [PAGE, FOREMOST] = [100, 8];
const TONES = { "set-aside": "critical", unpublished: "warning", suspect: "warning", published: "ok", applied: "ok" };
const words = (name) => name.replaceAll("-", " ");
const takeTurn = turns();
let [skip, latest] = [0, null];

function audit({ audit }, stats) {
  if (audit?.running) return "running";
  return audit?.result ? `${words(audit.result)}, ${ago(audit.audited_at, stats)}` : "";
}

function row(table, { stats, rows, actions }, isBrief) {
  const number = (value, format = count) => html("td", { class: value ? "number" : "number zero" }, table.counts ? format(value) : "");
  const { inserts, updates, deletes, snapshots, messages_per_second: now, last_message_at: last } = table.counts ?? {};
  const topic = (name) => html("div", {}, rows ? html("a", { href: `#messages?${new URLSearchParams({ topic: name })}` }, name) : name);
  const button = (action, label) => html("button", { "data-action": action, "data-table": table.table, "aria-label": `${label} ${table.table}` }, label);
  const mayAct = !isBrief && actions && isLoggedIn() && table.audit;
  const notes = [table.target_table && `into ${table.target_table}`, table.reason, table.audit?.detail].filter(Boolean).join("; ");
  return html("tr", {},
    html("td", { class: "name" }, table.table),
    html("td", { class: "state" }, html("span", { class: `tag ${TONES[table.state] ?? ""}` }, words(table.state)), notes && html("p", { class: "quiet" }, notes)),
    html("td", { class: "topic" }, ...table.topics.map(topic)),
    ...[inserts, updates, deletes, snapshots].map((value) => number(value)),
    number(now, rate),
    number(last, (at) => (at ? ago(at, stats) : "–")),
    html("td", { class: "audit" }, audit(table, stats)),
    html("td", {}, ...(mayAct ? [button("verify", "Verify"), button("snapshot", "Snapshot")] : [])));
}

const states = (found) => found.states.map(([state, many]) => `${count(many)} ${words(state)}`).join(", ");
const fault = (found) => (found.fault ? ` Some may be missing: ${found.fault}.` : "");

export async function showForemost(summary) {
  const found = await ask(`console/tables?take=${FOREMOST}`);
  update(byId("foremost"), found.tables.map((table) => row(table, summary, true)));
  setText("foremost-note", `${states(found)}${fault(found)}`);
}

export async function showTables(summary = latest) {
  const [isLatest, state] = [takeTurn(), byId("state").value];
  latest = summary;
  const found = await ask(`console/tables?${new URLSearchParams({ filter: byId("filter").value, skip, ...(state && { state }) })}`);
  if (!isLatest()) return;
  // Rows do not move away from under a button that has the focus.
  const focused = byId("rows").contains(document.activeElement) && document.activeElement.closest("tr");
  const place = found.tables.findIndex((table) => table.table === focused?.firstChild?.textContent);
  if (place >= 0) found.tables.splice(focused.sectionRowIndex, 0, ...found.tables.splice(place, 1));
  update(byId("rows"), found.tables.map((table) => row(table, summary, false)));
  setText("states", states(found));
  const range = found.count > PAGE ? `${count(skip + 1)} to ${count(skip + found.tables.length)} of ` : "";
  setText("rows-note", `${range}${several(found.count, "table")}, with the troubled and the busiest first. Counts are since the start.${fault(found)}`);
  [byId("earlier").disabled, byId("later").disabled] = [skip === 0, skip + PAGE >= found.count];
}

function turnTo(place) {
  skip = Math.max(place, 0);
  if (latest) showTables().catch(() => {});
}

byId("foremost").before(byId("rows").previousElementSibling.cloneNode(true));
for (const id of ["filter", "state"]) byId(id).addEventListener("input", () => turnTo(0));
byId("earlier").addEventListener("click", () => turnTo(skip - PAGE));
byId("later").addEventListener("click", () => turnTo(skip + PAGE));
byId("rows").addEventListener("click", async ({ target }) => {
  const { action, table } = target.dataset;
  if (!action || (action === "snapshot" && !confirm(`Publish all rows of ${table} again?`))) return;
  const done = `${action === "verify" ? "An audit" : "A snapshot"} of ${table} has been asked for.`;
  setText("action-note", await ask(`console/${action}`, { table }).then(() => done, (error) => error.message));
});
