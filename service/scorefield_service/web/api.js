// The service's HTTP API. Every failure becomes an Error whose message is in words.
//
// A browser has six connections to a server for all its tabs together. So nothing here waits on the service for news:
// the page asks again and again, and each answer comes at once.

import { sizeOf } from "./theories.js";
import { token } from "./token.js";

const PATIENCE_MILLISECONDS = 30_000;

/** No whole answer has come, so the service may or may not have acted. */
export class NoAnswerError extends Error {}

export const pathOf = (shelf, id) => `v1/${shelf}/${encodeURIComponent(id)}`;

/**
 * What to send for a token that the server has made itself: a key that is good only until that server stops. An open tab
 * goes on asking, and anyone on the machine may take the port next. `own_token.py` has the server's side.
 */
async function standInFor(bearer) {
  if (document.body.dataset.access !== "own token" || !crypto.subtle) return bearer;
  const signal = AbortSignal.timeout(PATIENCE_MILLISECONDS);
  const answer = await fetch("healthz", { headers: { "Scorefield-Challenge": "page" }, cache: "no-store", signal });
  const bytes = (text) => new TextEncoder().encode(text);
  const secret = await crypto.subtle.importKey("raw", bytes(bearer), { name: "HMAC", hash: "SHA-256" }, false, ["sign"]);
  const key = await crypto.subtle.sign("HMAC", secret, bytes(`key ${answer.headers.get("Scorefield-Start")}`));
  return Array.from(new Uint8Array(key), (byte) => byte.toString(16).padStart(2, "0")).join("");
}

/** `as` names the method of the response that reads its body. */
async function request(path, as, { bearer = token.get(), headers, ...options } = {}) {
  bearer &&= await standInFor(bearer).catch(giveUp);
  const response = await fetch(path, {
    headers: { ...headers, ...(bearer && { Authorization: `Bearer ${bearer}` }) },
    cache: "no-store",
    signal: AbortSignal.timeout(PATIENCE_MILLISECONDS),
    ...options,
  }).catch(giveUp);
  if (response.ok) return response[as]().catch(giveUp);
  const problem = await response.json().catch(() => ({}));
  if (!problem.detail && response.status > 500) giveUp(); // as a proxy does when the service behind it is silent
  const error = new Error(problem.detail ?? `The service answered with status ${response.status}.`);
  throw Object.assign(error, { status: response.status });
}

function giveUp() {
  throw new NoAnswerError("The service cannot be reached.");
}

export const get = (path) => request(path, "json");

/** A job, a model or an ensemble, or null if there is none of that id. */
export const lookUp = (shelf, id) =>
  get(pathOf(shelf, id)).catch((error) => (error.status === 404 ? null : Promise.reject(error)));

export function post(path, body, headers) {
  headers = { ...headers, "Content-Type": "application/json" };
  return request(path, "json", { method: "POST", headers, body: JSON.stringify(body) });
}

/** A token counts as right until the service has refused it. */
export const accepts = (bearer) =>
  request("v1/workers", "json", { bearer }).then(
    () => true,
    (error) => error.status !== 401,
  );

/** Calls `refresh` again and again, while the tab can be seen, until it gives false. */
export async function poll(refresh, milliseconds) {
  while (document.hidden || (await refresh()) !== false) {
    await new Promise((resolve) => setTimeout(resolve, milliseconds));
  }
}

/** Some configurations of an ensemble, each a Float32Array of its numbers. */
export async function fieldsOf(ensemble, offset, limit) {
  const path = `${pathOf("ensembles", ensemble.id)}/configurations?offset=${offset}&limit=${limit}`;
  const bytes = await request(path, "arrayBuffer");
  const sites = sizeOf(ensemble.theory);
  const start = 10 + new DataView(bytes).getUint16(8, true);
  const record = (bytes.byteLength - start) / limit;
  return Array.from({ length: limit }, (_, index) => new Float32Array(bytes, start + index * record, sites));
}

export function save(blob, name) {
  const href = URL.createObjectURL(blob);
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

export const download = async (path, name) => save(await request(path, "blob", { signal: null }), name);
