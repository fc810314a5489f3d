// The changes of schemas, and the dead letters.

import { byId, count, html, moment, setText, several, turns, update } from "./dom.js";
import { ask } from "./login.js";

const takeTurn = turns();
let shown = null;

function version({ id, at, changes, text }, number) {
  const what = number === 0 ? "first schema" : changes.join("; ") || "no column has changed";
  const node = html("details", {}, html("summary", {}, what, html("span", { class: "reading" }, `id ${id}${at ? ` · ${moment(at)}` : ""}`)));
  node.addEventListener("toggle", () => node.append(html("pre", { tabindex: 0 }, JSON.stringify(JSON.parse(text), null, 2))), { once: true });
  return node;
}

export async function showSchemas() {
  const isLatest = takeTurn();
  const found = await ask(`console/schemas?${new URLSearchParams({ filter: byId("schema-filter").value })}`);
  const ids = JSON.stringify(found.histories.map(({ topic, record, versions }) => [topic, record, versions.length]));
  if (!isLatest()) return;
  const more = found.count > found.histories.length ? ` Filter to find the other ${count(found.count - found.histories.length)}.` : "";
  setText("schemas-note", `${several(found.count, "Avro record")}, with the latest change first.${more}`);
  if (ids === shown) return;
  shown = ids;
  const topic = ({ topic, record, versions }) => html("section", {}, html("h3", {}, topic, html("span", { class: "reading" }, record)), ...versions.map(version).reverse());
  byId("schema-list").replaceChildren(...found.histories.map(topic));
}

export async function showDeadLetters() {
  const { letters, fault } = await ask("console/dead-letters");
  const row = ({ at, subject, place, cause, key }) =>
    html("tr", {}, html("td", {}, at), html("td", { class: "name" }, subject), html("td", { class: "state" }, cause), html("td", { class: "topic" }, key ?? "–"), html("td", { class: "topic" }, place));
  update(byId("letters"), letters.map(row));
  setText("letters-note", fault ?? (letters.length ? "The last 100 at most. Keys are shown only with http.rows, after a login." : "There are none."));
}

byId("schema-filter").addEventListener("input", () => showSchemas().catch((error) => setText("schemas-note", error.message)));
