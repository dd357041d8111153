// Jobs and workers, a row each.

import { element } from "./dom.js";
import { isActive, kindOf, progressOf, statusOf, subjectOf } from "./words.js";

export const badge = (status) => element(`span.status.${status}`, status);

export function jobRow(job) {
  const row = element(
    "a.row",
    { href: `#${job.id}` },
    element("span", kindOf(job)),
    badge(statusOf(job)),
    element("span.hint", subjectOf(job)),
  );
  if (isActive(job) && job.progress) row.append(element("span.hint", progressOf(job.progress)));
  if (location.hash === `#${job.id}`) row.setAttribute("aria-current", "true");
  return row;
}

export function workerRow({ id, device, alive, job_id: jobId }) {
  const [status, link] = [
    !alive ? "silent" : jobId ? "busy" : "idle",
    jobId && element("a", { href: `#${jobId}` }, "its job"),
  ];
  return element(
    "div.row",
    element("span", id),
    badge(status),
    element("span.hint", `on ${device}`, link && ", ", link),
  );
}
