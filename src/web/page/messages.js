// The message browser, its live tail, and `explain`.

import { byId, html, moment, setText, several, turns } from "./dom.js";
import { ask, isLoggedIn } from "./login.js";

const MOST_SHOWN = 200;
const TONES = { equal: "ok", different: "critical", "dead-lettered": "critical", "on-its-way": "warning" };
const [takeTurn, takeExplainTurn, takeTopicsTurn] = [turns(), turns(), turns()];
let [query, cursor, isTarget, isReading] = [null, null, false, false];

// Indents JSON without parsing it, which would round large numbers.
function indented(json) {
  let depth = 0;
  const line = () => `\n${"  ".repeat(depth)}`;
  return json.replace(/"(?:[^"\\]|\\.)*"|\[\]|\{\}|[[\]{},:]|\s+/g, (token) => {
    if (token === "{" || token === "[") return depth++, token + line();
    if (token === "}" || token === "]") return depth--, line() + token;
    return { ",": `,${line()}`, ":": ": " }[token] ?? token.trim();
  });
}

function entry({ partition, offset, time, table, op, key, value, note }) {
  const place = html("span", { class: "reading" }, `${moment(time)} · partition ${partition}, offset ${offset}`);
  const node = html("details", {}, html("summary", {}, html("span", { class: "tag" }, value === null && !note ? "tombstone" : (op ?? "message")), " ", html("code", {}, key ?? ""), place));
  const open = () => {
    const button = table && key && !isTarget && !["commit", "truncate"].includes(op) && html("button", {}, "Explain this row");
    if (button) button.addEventListener("click", () => explain(table, key));
    node.append(html("div", {}, note && html("p", { class: "quiet" }, note), value && html("pre", { tabindex: 0 }, indented(value)), button || null));
  };
  node.addEventListener("toggle", open, { once: true });
  return node;
}

async function read(isNew) {
  const isLatest = takeTurn();
  isReading = true;
  try {
    const page = await ask("console/messages", { ...query, cursor: isNew ? null : cursor });
    if (!isLatest()) return;
    const list = byId("message-list");
    if (isNew) list.replaceChildren();
    list.prepend(...page.messages.map(entry).reverse());
    [...list.children].slice(MOST_SHOWN).forEach((node) => node.remove());
    [cursor, byId("more").hidden] = [page.cursor, page.is_at_end];
    setText("messages-note", `${several(list.children.length, "message")}, newest first${page.is_at_end ? "" : ", and more to read"}.`);
  } catch (error) {
    if (isLatest()) setText("messages-note", error.message);
  } finally {
    if (isLatest()) isReading = false;
  }
}

function browse() {
  const text = (id) => byId(id).value.trim() || null;
  [query, cursor] = [{ topic: text("topic"), partition: text("partition") && Number(text("partition")), from: text("from"), key: text("key") }, null];
  byId("message-list").replaceChildren();
  return read(true);
}

async function explain(table, key) {
  const isLatest = takeExplainTurn();
  [byId("explain-table").value, byId("explain-key").value] = [table, key];
  byId("answer").replaceChildren(html("p", { class: "quiet" }, "Looking…"));
  const shown = ({ verdict, text, targets }) => [
    html("span", { class: `tag ${TONES[verdict] ?? ""}` }, verdict.replaceAll("-", " ")),
    html("pre", { tabindex: 0 }, text),
    ...targets.map(({ name, has_passed: has }) => html("p", {}, `Target ${name} has ${has ? "" : "not yet "}passed the row's last message.`)),
  ];
  const nodes = await ask("console/explain", { table, key }).then(shown, (error) => [html("p", {}, error.message)]);
  if (!isLatest()) return;
  byId("answer").replaceChildren(...nodes);
  byId("answer").scrollIntoView({ block: "nearest" });
}

async function suggest() {
  const isLatest = takeTopicsTurn();
  const { topics } = await ask(`console/topics?${new URLSearchParams({ filter: byId("topic").value })}`).catch(() => ({ topics: [] }));
  if (isLatest()) byId("topics").replaceChildren(...topics.map((value) => html("option", { value })));
}

export async function showMessages({ stats, rows }, opened) {
  const isOpen = rows && isLoggedIn();
  isTarget = Boolean(stats.is_target);
  [byId("browser").hidden, byId("explain").hidden, byId("closed").hidden] = [!isOpen, !isOpen || isTarget, isOpen];
  setText("closed", rows ? "Log in to see messages." : "Rows are not shown here. To allow it, set http.rows and http.console_password.");
  if (opened?.get("topic")) byId("topic").value = opened.get("topic");
  if (isOpen && opened?.get("topic")) await browse();
  else if (isOpen && byId("tail").checked && cursor !== null && !isReading) await read(false);
}

const onSubmit = (id, act) => byId(id).addEventListener("submit", (event) => (event.preventDefault(), act()));
onSubmit("browse-form", browse);
onSubmit("explain-form", () => explain(byId("explain-table").value.trim(), byId("explain-key").value.trim()));
byId("more").addEventListener("click", () => isReading || read(false));
for (const event of ["focus", "input"]) byId("topic").addEventListener(event, suggest);
