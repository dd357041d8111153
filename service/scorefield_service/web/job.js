// One job: its state and controls, training and configurations as they go, its result, and its files.

import { download, follow, get, pathOf, pause, post, save } from "./api.js";
import { Chart, COLOUR_OF } from "./charts.js";
import { button, card, element, fill, say } from "./dom.js";
import { FieldsView } from "./fields.js";
import { badge, jobRow } from "./lists.js";
import { resultOf } from "./results.js";
import { isActive, kindOf, METHODS, progressOf, statusOf, subjectOf } from "./words.js";

const REFRESH_MILLISECONDS = 700;
const RUNS_PER_REQUEST = 100;

/** Shows a job in `parent`, and keeps it up to date until `signal` says to stop. */
export async function showJob(parent, id, signal) {
  const view = new JobView(id, signal);
  parent.replaceChildren(...view.nodes);
  while (!signal.aborted && (await view.refresh())) await pause(REFRESH_MILLISECONDS);
}

class JobView {
  #path;
  #signal;
  #fields;
  #charts;
  #runsListedAt;
  #following = false;
  #followedToTheEnd = false;
  #reports = new Map();
  #head = element("div");
  #controls = element("div.actions");
  #problem = element("p.problem", { role: "alert", hidden: true });
  #refusal = element("p.problem", { role: "alert", hidden: true });
  #live = element("div.panels");
  #runs = element("div.runs");
  #files = element("div");
  #result = element("div", { hidden: true });
  #filesProblem = element("p.problem", { role: "alert", hidden: true });

  constructor(id, signal) {
    [this.#path, this.#signal] = [pathOf("jobs", id), signal];
    this.runsCard = Object.assign(card("Runs", this.#runs), { hidden: true });
    this.filesCard = Object.assign(card("Download", this.#files, this.#filesProblem), { hidden: true });
    const top = element("section.card", this.#head, this.#controls, this.#refusal, this.#problem);
    this.nodes = [top, this.#result, this.#live, this.filesCard, this.runsCard];
  }

  /** Whether there may be more to show later. A job that has stopped can be resumed, from here or elsewhere. */
  async refresh() {
    let job;
    try {
      job = await get(this.#path, this.#signal);
      this.#showState(job);
      if (job.result && this.#result.isConnected) this.#result.replaceWith(...resultOf(job));
      if (job.model_id && !this.#following && (isActive(job) || !this.#followedToTheEnd)) this.#followTraining(job);
      await this.#showEnsembles(job);
      if (job.kind === "scan") await this.#showRuns(job);
      say(this.#problem, job.error && `It failed: ${job.error}`);
      return job.status !== "succeeded";
    } catch (error) {
      say(this.#problem, error.message);
      return !(error.status < 500) || Boolean(job && isActive(job));
    } finally {
      if (job) this.#showFiles(job);
    }
  }

  #showState(job) {
    const { progress } = job;
    const scan = job.scan_id && element("a", { href: `#${job.scan_id}` }, "part of a scan");
    const facts = ` · seed ${job.spec.seed} · ${new Date(job.created_at).toLocaleString()}`;
    fill(
      this.#head,
      element("h2", `${kindOf(job)}: ${subjectOf(job)}`),
      element("p.hint", badge(statusOf(job)), facts, scan && " · ", scan),
      isActive(job) && element("progress", progress?.total ? { max: progress.total, value: progress.completed } : {}),
      isActive(job) && element("p.hint", progress ? progressOf(progress) : "Waiting for a worker, or for its input."),
    );
    const [label, route] = isActive(job) ? ["Cancel", "cancel"] : ["Resume", "resume"];
    const act = async () => this.#showState(await post(`${this.#path}/${route}`));
    fill(this.#controls, job.status !== "succeeded" && button(label, this.#refusal, act));
  }

  async #followTraining(job) {
    this.#following = true;
    const onProgress = ({ stage, completed, metrics }) => {
      if (stage === "training" && completed) this.#plotTraining(completed, metrics);
    };
    await follow(job.id, onProgress, this.#signal).catch((error) => say(this.#problem, error.message));
    [this.#following, this.#followedToTheEnd] = [false, true];
  }

  #plotTraining(updates, metrics) {
    this.#reports.set(updates, metrics);
    const x = [...this.#reports.keys()].sort((one, other) => one - other);
    const line = (name, label) => [
      {
        label,
        colour: COLOUR_OF.diffusion,
        x,
        values: x.map((at) => (this.#reports.get(at)[name] > 0 ? { value: this.#reports.get(at)[name] } : null)),
      },
    ];
    const [ess, loss] = [line("ess", "ESS"), line("loss", "loss")];
    if (!this.#charts) {
      this.#charts = [
        new Chart("ESS in training", "updates", ess),
        new Chart("Loss in training", "updates", loss, { logarithmic: true }),
      ];
      this.#live.prepend(...this.#charts.map((chart) => chart.card));
    }
    this.#charts[0].update(ess);
    this.#charts[1].update(loss);
  }

  async #showEnsembles(job) {
    if (!this.#fields) {
      const ids = job.ensemble_ids
        ? Object.values(job.ensemble_ids)
        : [job.ensemble_id ?? (job.kind === "estimate" && job.spec.ensemble_id)];
      this.#fields = ids.filter(Boolean).map((id) => new FieldsView(id));
      this.#live.append(...this.#fields.map((view) => view.card));
    }
    await Promise.all(this.#fields.map((view) => view.refresh(isActive(job), this.#signal)));
  }

  /** Those that are running, and all of them once the scan has ended. */
  async #showRuns(scan) {
    if (!isActive(scan) && this.#runsListedAt === scan.status) return;
    const [runs, filter] = [[], isActive(scan) ? "&status=running" : ""];
    for (let page; !page || page.items.length === RUNS_PER_REQUEST; runs.push(...page.items)) {
      const query = `scan_id=${scan.id}&offset=${runs.length}&limit=${RUNS_PER_REQUEST}${filter}`;
      page = await get(`v1/jobs?${query}`, this.#signal);
    }
    fill(this.#runs, runs.reverse().map(jobRow));
    [this.runsCard.hidden, this.#runsListedAt] = [!runs.length, scan.status];
  }

  #showFiles(job) {
    const offer = (label, action) => button(label, this.#filesProblem, action);
    const file = (label, path, name) => offer(label, () => download(path, name));
    const row = (label, ...buttons) => element("div.actions", element("span", label), buttons);
    const result = () => save(new Blob([JSON.stringify(job.result, null, 2)]), `${job.kind}-${job.id}.json`);
    const reweighted = job.spec.reweight_to == null ? "" : `&reweight_to=${job.spec.reweight_to}`;
    const ready = (this.#fields ?? []).map((view) => view.ensemble).filter((ensemble) => ensemble?.ready);
    fill(
      this.#files,
      job.result &&
        row(
          "Result",
          offer("JSON", result),
          job.model_id && file("Model", `${pathOf("models", job.model_id)}/file`, `${job.model_id}.safetensors`),
        ),
      ready.map(({ id, method }) => {
        const [path, stem] = [pathOf("ensembles", id), `${method}-${id}`];
        return row(
          METHODS[method],
          file(reweighted ? "HDF5, not reweighted" : "HDF5", `${path}/file`, `${stem}.h5`),
          file("CSV", `${path}/export?format=csv${reweighted}`, `${stem}.csv`),
          file("pyerrors", `${path}/export?format=pyerrors${reweighted}`, `${stem}.json.gz`),
        );
      }),
    );
    this.filesCard.hidden = !this.#files.children.length;
  }
}
