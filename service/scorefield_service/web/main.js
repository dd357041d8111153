// The lists at the side, and which job the address names.

import { signIn } from "./access.js";
import { get, poll } from "./api.js";
import { element, fill, say } from "./dom.js";
import { setUpForm } from "./form.js";
import { showJob } from "./job.js";
import { jobRow, workerRow } from "./lists.js";
import { sentence } from "./refusals.js";

const REFRESH_MILLISECONDS = 1500;
const JOBS_PER_PAGE = 8;
const find = (selector) => document.querySelector(selector);

let offset = 0;
let shown = new AbortController();

/** It also has the only word on whether the service can be reached. */
async function refreshLists() {
  const asked = offset;
  try {
    const [jobs, workers] = await Promise.all([
      get(`v1/jobs?runs=hide&offset=${asked}&limit=${JOBS_PER_PAGE}`),
      get("v1/workers"),
    ]);
    if (asked !== offset) return;
    fill(find("#jobs"), jobs.total ? jobs.items.map(jobRow) : element("p.hint", "None yet."));
    fill(
      find("#workers"),
      workers.total ? workers.items.map(workerRow) : element("p.hint", "None is running, so jobs will wait."),
    );
    turnTo(find("#newer"), asked - JOBS_PER_PAGE, jobs.total);
    turnTo(find("#older"), asked + JOBS_PER_PAGE, jobs.total);
    say(find("#outage"), null);
  } catch (error) {
    if (error.status === 401) location.reload();
    say(find("#outage"), `${sentence(error.message)} Trying again.`);
  }
}

function turnTo(button, first, total) {
  button.hidden = first < 0 || first >= total;
  button.onclick = () => {
    offset = first;
    refreshLists();
  };
}

function showNamedJob() {
  shown.abort();
  shown = new AbortController();
  const id = location.hash.slice(1);
  find("main").classList.toggle("with-job", Boolean(id));
  if (!id)
    return fill(find("#job"), element("section.card", element("p.hint", "Submit a job, or pick one from the list.")));
  showJob(find("#job"), id, shown.signal);
  bringJobIntoView();
}

// The job is first in its column at every width, and so what it gains later cannot push it off the screen.
const bringJobIntoView = () => scrollTo({ top: 0 });

await signIn(find("#sign-in"), find("#sign-out"));
find("main").hidden = false;
setUpForm(find("#new-job"), (job) => {
  offset = 0;
  location.hash = job.id;
  bringJobIntoView();
});
addEventListener("hashchange", () => {
  showNamedJob();
  refreshLists();
});
// A link to the job that is open changes no address.
addEventListener("click", ({ target }) => target.closest("a")?.href === location.href && bringJobIntoView());
showNamedJob();
poll(refreshLists, REFRESH_MILLISECONDS);
