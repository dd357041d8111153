// Numbers and jobs as people read them.

import { describeScan, describeTheory } from "./theories.js";

const METHODS = {
  diffusion: "Diffusion",
  hmc: "HMC",
  metropolis: "Markov chain",
  imported: "Imported",
  integration: "Integration",
};
const KINDS = {
  study: "Study",
  scan: "Scan",
  train: "Training",
  hmc: "HMC",
  sample: "Draws",
  chain: "Markov chain",
  estimate: "Estimate",
  free_energy: "Free energy",
};

export const count = (number) => number.toLocaleString("en-US");
export const percent = (share) => `${(100 * share).toFixed(1)}%`;

/** Two digits of the error in the value's last places, as the command line has it: 0.8124(31), 192.0(1.8). */
export function measured({ value, error }) {
  if (!(error > 0)) return String(value);
  const rounded = Number(error.toPrecision(2));
  const decimals = Math.min(100, Math.max(0, 1 - Math.floor(Math.log10(rounded))));
  const bracket = rounded >= 1 ? rounded.toFixed(decimals) : (rounded * 10 ** decimals).toFixed(0);
  return `${value.toFixed(decimals)}(${bracket})`;
}

export const kindOf = (job) => KINDS[job.kind] ?? job.kind;
export const samplerOf = (method) => METHODS[method] ?? method;

/** What a job is about. It is empty if its settings name no theory, model or ensemble. */
export function subjectOf({ kind, spec, result }) {
  if (kind === "scan") return describeScan(spec);
  const theory = spec.theory ?? result?.theory;
  if (theory) return describeTheory(theory, result?.diagnostics?.reweighted_from);
  const input = ["model", "ensemble"].find((noun) => spec[`${noun}_id`]);
  return input ? `of ${input} ${spec[`${input}_id`].slice(0, 8)}` : "";
}

export const isActive = (job) => job.status === "queued" || job.status === "running";
export const statusOf = (job) => (job.result?.reliable === false ? "unreliable" : job.status);

export function progressOf({ stage, completed, total, metrics }) {
  const amount = total ? ` ${count(completed)} of ${count(total)}` : "";
  return stage + amount + ("ess" in metrics ? `, ESS ${percent(metrics.ess)}` : "");
}
