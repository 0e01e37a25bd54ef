// Who is signed in. The server decides what they may do; the role only decides what is offered.

import { SESSION_KEY, call, send } from "./api.js";

const ROLES = ["viewer", "operator", "admin"];

export const me = { name: "", role: "", version: "" };

export const hasRole = (role) => ROLES.indexOf(me.role) >= ROLES.indexOf(role);

export async function identify() {
  const { engine } = await call("AdminService/DescribeEngine");
  const role = engine.role.replace("ROLE_", "").toLowerCase();
  Object.assign(me, { name: engine.actor, role, version: engine.version });
}

/** Exchanges `{token}` or `{ticket}` for a session. */
export async function signIn(proof) {
  const response = await send("session", { body: proof });
  localStorage.setItem(SESSION_KEY, (await response.json()).key);
}

export async function signOut() {
  await send("session", { method: "DELETE" });
  localStorage.removeItem(SESSION_KEY);
  location.reload();
}
