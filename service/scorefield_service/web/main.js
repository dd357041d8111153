// Signing in, the lists at the side, and which job the address names.

import { get, pause, token } from "./api.js";
import { button, element, fill, say } from "./dom.js";
import { setUpForm } from "./form.js";
import { showJob } from "./job.js";
import { jobRow, workerRow } from "./lists.js";

const REFRESH_MILLISECONDS = 1500;
const JOBS_PER_PAGE = 8;
const find = (selector) => document.querySelector(selector);

let offset = 0;
let shown = new AbortController();

async function signIn() {
  const form = find("#sign-in");
  for (;;) {
    if (token.get()) {
      const error = await get("v1/workers").then(
        () => null,
        (refusal) => refusal,
      );
      if (error?.status !== 401) break;
      say(form.querySelector(".problem"), "That is not this service's token.");
    }
    form.hidden = false;
    await new Promise((resolve) => (form.onsubmit = (event) => resolve(event.preventDefault())));
    // A header cannot carry other characters, and no token has them.
    token.set(form.elements.token.value.trim().replace(/[^ -~]/g, "?"));
  }
  form.hidden = true;
  find("#sign-out").hidden = false;
  find("#sign-out").onclick = signOut;
}

function signOut() {
  token.forget();
  location.reload();
}

async function refreshLists() {
  try {
    const [jobs, workers] = await Promise.all([
      get(`v1/jobs?runs=hide&offset=${offset}&limit=${JOBS_PER_PAGE}`),
      get("v1/workers"),
    ]);
    fill(find("#jobs"), jobs.total ? jobs.items.map(jobRow) : element("p.hint", "None yet."));
    fill(
      find("#workers"),
      workers.total ? workers.items.map(workerRow) : element("p.hint", "None is running, so jobs will wait."),
    );
    fill(find("#pages"), offset > 0 && pager("Newer", -1), offset + JOBS_PER_PAGE < jobs.total && pager("Older", 1));
    say(find("#outage"), null);
  } catch (error) {
    if (error.status === 401) signOut();
    say(find("#outage"), `${error.message} Trying again.`);
  }
}

async function refreshForEver() {
  for (;;) {
    if (!document.hidden) await refreshLists();
    await pause(REFRESH_MILLISECONDS);
  }
}

function pager(label, direction) {
  return button(label, find("#outage"), () => {
    offset += direction * JOBS_PER_PAGE;
    return refreshLists();
  });
}

function showNamedJob() {
  shown.abort();
  shown = new AbortController();
  const id = location.hash.slice(1);
  if (!id)
    return fill(find("#job"), element("section.card", element("p.hint", "Submit a job, or pick one from the list.")));
  showJob(find("#job"), id, shown.signal);
  find("#job").scrollIntoView({ block: "nearest" });
}

if (document.body.dataset.access === "token") await signIn();
find("main").hidden = false;
setUpForm(find("#new-job"), (job) => {
  offset = 0;
  location.hash = job.id;
});
addEventListener("hashchange", () => {
  showNamedJob();
  refreshLists();
});
showNamedJob();
refreshForEver();
