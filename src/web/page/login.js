// Asks the service. The console's password is kept in memory only, so a reload logs out.

import { byId, setText } from "./dom.js";

let password = null;
export const isLoggedIn = () => password !== null;

export async function ask(path, body, secret = password) {
  const headers = { ...(secret !== null && { Authorization: `Bearer ${secret}` }), ...(body && { "Content-Type": "application/json" }) };
  const request = { method: body ? "POST" : "GET", headers, body: body && JSON.stringify(body) };
  const timeout = path === "console/summary" ? 5000 : 35000;
  const response = await fetch(path, { ...request, signal: AbortSignal.timeout(timeout) });
  if (response.ok) return response.json();
  const { cause, fix } = await response.json().catch(() => ({}));
  throw new Error(cause ? `${cause}${fix ? `. Fix: ${fix}` : ""}` : `HTTP ${response.status}`);
}

export function showLogin({ rows, actions }) {
  byId("login").hidden = !(rows || actions) || isLoggedIn();
  byId("logout").hidden = !isLoggedIn();
}

export function onLogin(changed) {
  byId("login").addEventListener("submit", async (event) => {
    event.preventDefault();
    const typed = byId("password").value;
    try {
      await ask("console/login", {}, typed);
    } catch {
      return setText("login-note", "That is not the console's password.");
    }
    [password, byId("password").value] = [typed, ""];
    setText("login-note", "");
    await changed();
    byId("logout").focus();
  });
  byId("logout").addEventListener("click", () => location.reload());
}
