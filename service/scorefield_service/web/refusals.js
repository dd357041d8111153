// The service's refusals are written for programmers. Here they get the page's words in place of names and ids.

import { COUPLINGS } from "./phi4.js";
import { count, samplerOf } from "./words.js";

const PHRASES = [
  [/Input should be greater than or equal to/g, "must be at least"],
  [/Input should be less than or equal to/g, "must be at most"],
  [/Input should be greater than/g, "must be more than"],
  [/Tuple should have at most (\d+) items.*/g, "give at most $1"],
  [/(?<=at (?:most|least) )-?\d+$/g, (digits) => count(Number(digits))],
  ...COUPLINGS.filter(({ indexed }) => !indexed).map(({ field, symbol }) => [new RegExp(`\\b${field}\\b`, "g"), symbol]),
];
const ID = /(?:\b(job|model|ensemble) )?\b([\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12})\b/g;

/** A Greek letter keeps its case. */
export const sentence = (text) => text.replace(/^[a-z]/, (letter) => letter.toUpperCase()).replace(/\.?$/, ".");

/** The causes in a refusal of a job's settings. Each has the path of its field, if it names one, such as `sizes.1`. */
export function causesOf(detail) {
  return detail.split(/; (?=[\w.]+: )/).map((part) => {
    const [, path = "", cause] = /^(?:body: )?(?:([\w.]+): )?(.*)$/s.exec(part);
    return {
      path: path.replace(/^theory\.?/, ""),
      cause: PHRASES.reduce((text, [pattern, words]) => text.replace(pattern, words), cause),
    };
  });
}

/** Says what each id in a message is to `job`. */
export function withoutIds(message, job) {
  const names = {
    [job.id]: "this job",
    ...Object.fromEntries([job.model_id, job.spec.model_id, job.spec.init_model_id].map((id) => [id, "the model"])),
    ...Object.fromEntries([job.ensemble_id, job.spec.ensemble_id].map((id) => [id, "the ensemble"])),
    ...Object.fromEntries(
      Object.entries(job.ensemble_ids ?? {}).map(([method, id]) => [id, `the ${samplerOf(method)} ensemble`]),
    ),
  };
  const [otherJob, otherFile] = job.kind === "scan" ? ["a run", "a run's file"] : ["an earlier job", "its input"];
  return message
    .replace(/there is no (\w+) with the id '(.*?)'/g, "$1 $2 is not in the catalogue")
    .replace(ID, (_, noun, id) => names[id] ?? (noun === "job" ? otherJob : otherFile));
}

/** The request, with the ids in its failure replaced likewise. */
export const about = (job, request) =>
  request.catch((error) => Promise.reject(Object.assign(error, { message: withoutIds(error.message, job) })));
