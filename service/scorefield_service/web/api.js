// The service's HTTP API. Every failure becomes an Error whose message is in words.

const STORED_TOKEN = "scorefield-token";
const RETRY_MILLISECONDS = 1000;

export const token = {
  get: () => sessionStorage.getItem(STORED_TOKEN),
  set: (value) => sessionStorage.setItem(STORED_TOKEN, value),
  forget: () => sessionStorage.removeItem(STORED_TOKEN),
};

export const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

export const pathOf = (shelf, id) => `v1/${shelf}/${encodeURIComponent(id)}`;

async function request(path, { headers = {}, ...options } = {}) {
  if (token.get()) headers.Authorization = `Bearer ${token.get()}`;
  const response = await fetch(path, { headers, cache: "no-store", ...options }).catch((error) => {
    throw error.name === "AbortError" ? error : new Error("The service cannot be reached.");
  });
  if (response.ok) return response;
  const problem = await response.json().catch(() => ({}));
  const error = new Error(problem.detail ?? `The service answered with status ${response.status}.`);
  throw Object.assign(error, { status: response.status });
}

export const get = async (path, signal) => (await request(path, { signal })).json();

export async function post(path, body) {
  const headers = { "Content-Type": "application/json" };
  return (await request(path, { method: "POST", headers, body: JSON.stringify(body) })).json();
}

/** Calls onProgress with each report of a job from its start, across broken connections, until the job ends. */
export async function follow(id, onProgress, signal) {
  let last = "-1";
  while (!signal.aborted) {
    try {
      const response = await request(`${pathOf("jobs", id)}/events`, { signal, headers: { "Last-Event-ID": last } });
      for await (const message of messagesOf(response)) {
        if (message.event === "end") return;
        if (message.event !== "progress") continue;
        last = message.id;
        onProgress(JSON.parse(message.data));
      }
    } catch (error) {
      if (error.status < 500) throw error;
    }
    await pause(RETRY_MILLISECONDS);
  }
}

// EventSource cannot send a token.
async function* messagesOf(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = "", read; !(read = await reader.read()).done;) {
    const messages = (rest + read.value).split("\n\n");
    rest = messages.pop();
    for (const message of messages) {
      yield Object.fromEntries([...message.matchAll(/^(\w+): (.*)$/gm)].map((match) => match.slice(1)));
    }
  }
}

/** Some configurations of an ensemble, each a Float32Array of its sites. */
export async function fieldsOf(ensemble, offset, limit, signal) {
  const path = `${pathOf("ensembles", ensemble.id)}/configurations?offset=${offset}&limit=${limit}`;
  const bytes = await (await request(path, { signal })).arrayBuffer();
  const sites = ensemble.theory.shape.reduce((product, extent) => product * extent);
  const [start, record] = [10 + new DataView(bytes).getUint16(8, true), 4 * sites + 12];
  return Array.from({ length: limit }, (_, index) => new Float32Array(bytes, start + index * record, sites));
}

export function save(blob, name) {
  const href = URL.createObjectURL(blob);
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

export const download = async (path, name) => save(await (await request(path)).blob(), name);
