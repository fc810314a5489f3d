// Keeps the header and the view that the address names up to date.

import { byId, clock, count, html, setText, several, time, update } from "./dom.js";
import { showDeadLetters, showSchemas } from "./history.js";
import { ask, onLogin, showLogin } from "./login.js";
import { showMessages } from "./messages.js";
import { showOverview } from "./overview.js";
import { showTables } from "./tables.js";

// Each with the seconds between two looks.
const VIEWS = {
  overview: [showOverview, 1],
  tables: [showTables, 1],
  messages: [showMessages, 1],
  schemas: [showSchemas, 5],
  "dead-letters": [showDeadLetters, 3],
};
const busy = new Set();
let summary = null;

function showCondition(level, condition, problems) {
  byId("condition").className = `pill ${level}`;
  setText("condition", condition);
  const note = (text) => text && html("p", { class: "quiet" }, text);
  const item = ({ level, cause, fix, id, more }) =>
    html("li", { class: level }, html("strong", {}, level), cause, note(fix && `Fix: ${fix}`), note(more),
      note(id && !more ? `To set it aside: cdcPublisher acknowledge ${id}` : null));
  update(byId("problems"), problems.map(item));
}

function showHeader({ stats, problems, more_problems: more, acknowledged }) {
  document.title = `${stats.name}: ${stats.health.condition} · cdcPublisher`;
  setText("name", stats.name);
  const known = acknowledged ? ` · ${several(acknowledged, "acknowledged warning")}` : "";
  setText("about", `cdcPublisher ${stats.version} · process ${stats.pid} · up ${time(stats.uptime_seconds)}${known}`);
  const rest = more ? [{ level: "warning", cause: `${count(more)} more, which cdcPublisher stats --all lists` }] : [];
  showCondition(stats.health.level, stats.health.condition, [...problems, ...rest]);
}

// Without a round, the view has just been opened.
async function showView(round) {
  const [wanted, parameters] = location.hash.slice(1).split("?");
  const name = Object.hasOwn(VIEWS, wanted) ? wanted : "overview";
  const [show, every] = VIEWS[name];
  for (const other of Object.keys(VIEWS)) {
    byId(`${other}-view`).hidden = other !== name;
    document.querySelector(`nav a[href="#${other}"]`).ariaCurrent = other === name ? "page" : null;
  }
  if (!summary) return;
  showLogin(summary);
  if (round && (round % every || busy.has(name))) return;
  busy.add(name);
  setText("view-note", await show(summary, round ? null : new URLSearchParams(parameters)).then(() => "", (error) => error.message));
  busy.delete(name);
}

async function refresh(round) {
  const isFirst = summary === null;
  try {
    summary = await ask("console/summary");
  } catch {
    const since = summary ? ` What is shown below is from ${clock(Date.parse(summary.stats.at))}.` : "";
    showCondition("critical", "unreachable", [{ level: "critical", cause: `The service does not answer.${since}` }]);
    document.title = "unreachable · cdcPublisher";
    document.querySelector("main").classList.add("stale");
    return;
  }
  document.querySelector("main").classList.remove("stale");
  showHeader(summary);
  // A slow view must not hold up the header.
  if (isFirst || !document.hidden) showView(isFirst ? null : round);
}

addEventListener("hashchange", () => showView(null));
onLogin(() => showView(null));
for (let round = 1; ; round++) {
  await refresh(round);
  await new Promise((wake) => setTimeout(wake, 1000));
}
