// A training's ESS and loss, as they go.

import { get, pathOf } from "./api.js";
import { Chart, COLOUR_OF } from "./charts.js";

export class TrainingView {
  #parent;
  #charts;
  #reportsRead = 0;
  #metrics = new Map();

  /** Its charts go first in `parent`, once there is something to draw. */
  constructor(parent) {
    this.#parent = parent;
  }

  /** Reads the job's new reports, up to the last. */
  async refresh(job) {
    for (;;) {
      const reports = await get(`${pathOf("jobs", job.id)}/progress?offset=${this.#reportsRead}`);
      if (!reports.length) return;
      this.#reportsRead += reports.length;
      const news = reports.filter(({ stage, completed }) => stage === "training" && completed);
      for (const { completed, metrics } of news) this.#metrics.set(completed, metrics);
      if (news.length) this.#draw();
    }
  }

  #draw() {
    const x = [...this.#metrics.keys()].sort((one, other) => one - other);
    const line = (name, label) => {
      const values = x.map((updates) => this.#metrics.get(updates)[name]);
      return [{ label, colour: COLOUR_OF.diffusion, x, values: values.map((value) => (value > 0 ? { value } : null)) }];
    };
    const [ess, loss] = [line("ess", "ESS"), line("loss", "loss")];
    if (!this.#charts) {
      this.#charts = [
        new Chart("ESS in training", "updates", ess),
        new Chart("Loss in training", "updates", loss, { logarithmic: true }),
      ];
      this.#parent.prepend(...this.#charts.map((chart) => chart.card));
    }
    this.#charts[0].update(ess);
    this.#charts[1].update(loss);
  }
}
