// One job: its state and controls, training and configurations as they go, its result, and its files.

import { button } from "./actions.js";
import { get, lookUp, NoAnswerError, pathOf, poll, post } from "./api.js";
import { card, element, fill, say } from "./dom.js";
import { DownloadsView } from "./downloads.js";
import { FieldsView } from "./fields.js";
import { badge, jobRow } from "./lists.js";
import { about, sentence, withoutIds } from "./refusals.js";
import { resultOf } from "./results.js";
import { TrainingView } from "./training.js";
import { isActive, kindOf, progressOf, samplerOf, statusOf, subjectOf } from "./words.js";

const REFRESH_MILLISECONDS = 700;
const RUNS_PER_REQUEST = 100;

/** Shows a job in `parent`, and keeps it up to date until `signal` says to stop. */
export function showJob(parent, id, signal) {
  const view = new JobView(id);
  parent.replaceChildren(...view.nodes);
  poll(() => !signal.aborted && view.refresh(), REFRESH_MILLISECONDS);
}

/** The ids of the ensembles that a job makes or analyses, by their labels. */
function ensemblesOf(job) {
  if (job.ensemble_ids) return Object.entries(job.ensemble_ids).map(([method, id]) => [samplerOf(method), id]);
  const id = job.kind === "estimate" ? job.spec.ensemble_id : job.ensemble_id;
  return id ? [["Ensemble", id]] : [];
}

class JobView {
  #id;
  #job;
  #downloads;
  #ensembles;
  #partsShownAt;
  /** The ids of the model and the ensembles of which there is nothing more to show. */
  #settled = new Set();
  #head = element("div");
  #problem = element("p.problem", { role: "alert", hidden: true });
  #refusal = element("p.problem", { role: "alert", hidden: true });
  #control = button("Cancel", this.#refusal, () => this.#cancelOrResume());
  #controls = element("div.actions", { hidden: true }, this.#control);
  #live = element("div.panels");
  #training = new TrainingView(this.#live);
  #runs = element("div.runs");
  #runsCard = Object.assign(card("Runs", this.#runs), { hidden: true });
  #result = element("div", { hidden: true });

  constructor(id) {
    this.#id = id;
    const top = element("section.card", this.#head, this.#controls, this.#refusal, this.#problem);
    this.nodes = [top, this.#result, this.#live, this.#runsCard];
  }

  /** Whether there may be more to show later. A job that has stopped can be resumed, from here or elsewhere. */
  async refresh() {
    let failures = [];
    try {
      const job = await lookUp("jobs", this.#id);
      if (!job) {
        say(this.#problem, "There is no job at this address. Pick one from the list.");
        return false;
      }
      this.#showState(job);
      const state = JSON.stringify([job.status, job.progress]);
      if (job.status === "running" || state !== this.#partsShownAt) failures = await this.#showParts(job);
      this.#partsShownAt = failures.length ? null : state;
    } catch (error) {
      failures = [error];
    }
    const job = this.#job;
    const told = failures.find((error) => !(error instanceof NoAnswerError)); // the banner tells of those
    const message = job?.error ? `It failed: ${job.error}` : told?.message;
    say(this.#problem, message && sentence(job ? withoutIds(message, job) : message));
    return job?.status !== "succeeded" || failures.some((error) => !(error.status < 500));
  }

  #showState(job) {
    if (job.status !== this.#job?.status) say(this.#refusal, null);
    this.#job = job;
    const { progress } = job;
    const scan = job.scan_id && element("a", { href: `#${job.scan_id}` }, "part of a scan");
    const facts = ` · seed ${job.spec.seed} · ${new Date(job.created_at).toLocaleString()}`;
    fill(
      this.#head,
      element("h2", [kindOf(job), subjectOf(job)].filter(Boolean).join(": ")),
      element("p.hint", badge(statusOf(job)), facts, scan && " · ", scan),
      isActive(job) && element("progress", progress?.total ? { max: progress.total, value: progress.completed } : {}),
      isActive(job) && element("p.hint", progress ? progressOf(progress) : "Waiting for a worker, or for its input."),
    );
    this.#control.firstChild.data = isActive(job) ? "Cancel" : "Resume";
    this.#controls.hidden = job.status === "succeeded";
  }

  async #cancelOrResume() {
    const path = `${pathOf("jobs", this.#id)}/${isActive(this.#job) ? "cancel" : "resume"}`;
    this.#showState(await about(this.#job, post(path)));
  }

  /** Shows each part whatever becomes of the others, and gives the errors of those that have failed. */
  async #showParts(job) {
    if (!this.#downloads) {
      this.#ensembles = ensemblesOf(job).map(([label, id]) => ({ label, id, fields: new FieldsView() }));
      this.#downloads = new DownloadsView(job, ["Result", "Model", ...this.#ensembles.map(({ label }) => label)]);
      this.#live.append(...this.#ensembles.map(({ fields }) => fields.card));
      this.#live.after(this.#downloads.card);
    }
    if (job.result && this.#result.isConnected) {
      this.#result.replaceWith(...resultOf(job.result));
      this.#downloads.showResult("Result", job.result);
    }
    const outcomes = await Promise.allSettled([
      job.model_id && this.#training.refresh(job),
      job.model_id && this.#showModel(job.model_id),
      ...this.#ensembles.map((ensemble) => this.#showEnsemble(ensemble, isActive(job))),
      job.job_ids && this.#showRuns(job),
    ]);
    return outcomes.map((outcome) => outcome.reason).filter(Boolean);
  }

  async #showModel(id) {
    if (this.#settled.has(id)) return;
    const model = await lookUp("models", id);
    if (!model) this.#downloads.showDeleted("Model");
    if (model?.ready) this.#downloads.showModel("Model", model);
    if (!model || model.ready) this.#settled.add(id);
  }

  async #showEnsemble({ label, id, fields }, active) {
    if (this.#settled.has(id)) return;
    const ensemble = await lookUp("ensembles", id);
    if (!ensemble) this.#downloads.showDeleted(label);
    if (ensemble?.ready) this.#downloads.showEnsemble(label, ensemble);
    if (ensemble) await fields.show(ensemble, active);
    if (!ensemble || ensemble.ready) this.#settled.add(id);
  }

  /** Those that are running, and all of them once the scan has ended. */
  async #showRuns(scan) {
    const [runs, filter] = [[], isActive(scan) ? "&status=running" : ""];
    for (let page; !page || page.items.length === RUNS_PER_REQUEST; runs.push(...page.items)) {
      page = await get(`v1/jobs?scan_id=${scan.id}&offset=${runs.length}&limit=${RUNS_PER_REQUEST}${filter}`);
    }
    fill(this.#runs, runs.reverse().map(jobRow));
    this.#runsCard.hidden = !runs.length;
  }
}
