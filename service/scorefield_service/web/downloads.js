// A job's files. Each has a row of its own, which depends on no other.

import { button } from "./actions.js";
import { download, pathOf, save } from "./api.js";
import { card, element } from "./dom.js";
import { about } from "./refusals.js";

export class DownloadsView {
  #rows = new Map();
  #problem = element("p.problem", { role: "alert", hidden: true });
  #job;

  /** The rows will stand in the order of their `labels`. */
  constructor(job, labels) {
    this.#job = job;
    for (const label of labels) this.#rows.set(label, element("div.actions", { hidden: true }));
    this.card = Object.assign(card("Download", ...this.#rows.values(), this.#problem), { hidden: true });
  }

  showResult(label, result) {
    const { kind, id } = this.#job;
    const write = () => save(new Blob([JSON.stringify(result, null, 2)]), `${kind}-${id}.json`);
    this.#show(label, button("JSON", this.#problem, write));
  }

  showModel(label, { id }) {
    this.#show(label, this.#file("safetensors", `${pathOf("models", id)}/file`, `${id}.safetensors`));
  }

  showEnsemble(label, { id, method }) {
    const [path, stem, coupling] = [pathOf("ensembles", id), `${method}-${id}`, this.#job.spec.reweight_to];
    const reweighted = coupling == null ? "" : `&reweight_to=${coupling}`;
    this.#show(
      label,
      this.#file(reweighted ? "HDF5, not reweighted" : "HDF5", `${path}/file`, `${stem}.h5`),
      this.#file("CSV", `${path}/export?format=csv${reweighted}`, `${stem}.csv`),
      this.#file("pyerrors", `${path}/export?format=pyerrors${reweighted}`, `${stem}.json.gz`),
    );
  }

  showDeleted(label) {
    this.#show(label, element("span.hint", "It has been deleted."));
  }

  #file(label, path, name) {
    return button(label, this.#problem, () => about(this.#job, download(path, name)));
  }

  /** A row is built once, so that no refresh replaces a button that is at work. */
  #show(label, ...content) {
    const row = this.#rows.get(label);
    if (row.hidden) row.append(element("span", label), ...content);
    row.hidden = this.card.hidden = false;
  }
}
