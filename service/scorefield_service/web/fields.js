// The latest configurations of an ensemble, as pictures.

import { fieldsOf, get, pathOf } from "./api.js";
import { card, element } from "./dom.js";
import { count, METHODS } from "./words.js";

const SHOWN = 4;
const MOST_SITES = 2 ** 18;
const [NEGATIVE, POSITIVE] = [
  [33, 102, 172],
  [178, 24, 43],
];

export class FieldsView {
  #id;
  #shown = 0;
  #pictures = element("div.fields");
  #caption = element("p.hint");
  /** The catalogue's entry, as of the last refresh. */
  ensemble;

  constructor(id) {
    this.#id = id;
    this.card = card("Configurations", this.#pictures, this.#caption);
    this.card.hidden = true;
  }

  /** An unfinished ensemble can be read only while its job is `active`. */
  async refresh(active, signal) {
    if (this.ensemble?.ready) return;
    const ensemble = await get(pathOf("ensembles", this.#id), signal);
    const {
      available,
      samples,
      method,
      theory: { shape },
    } = ensemble;
    if (available > this.#shown && (active || ensemble.ready)) {
      const limit = Math.min(
        available,
        SHOWN,
        Math.ceil(MOST_SITES / shape.reduce((product, extent) => product * extent)),
      );
      const fields = await fieldsOf(ensemble, available - limit, limit, signal);
      const reach = Math.max(
        ...fields.map((field) => field.reduce((most, value) => Math.max(most, Math.abs(value)), 0)),
      );
      this.#pictures.replaceChildren(...fields.map((field) => picture(field, shape, reach)));
      this.card.firstChild.textContent = `Configurations: ${METHODS[method]}`;
      this.#caption.textContent = `The latest of ${count(available)} out of ${count(samples)}. Blue is φ < 0, red φ > 0, up to ${reach.toFixed(1)}.`;
      this.card.hidden = false;
      this.#shown = available;
    }
    this.ensemble = ensemble;
  }
}

/** The plane of the last two axes that goes through the origin. */
function picture(field, shape, reach) {
  const [height, width] = [shape.at(-2) ?? 1, shape.at(-1)].map((extent) => Math.min(extent, 2048));
  const image = new ImageData(width, height);
  for (let pixel = 0; pixel < width * height; pixel++) {
    const value = field[Math.floor(pixel / width) * shape.at(-1) + (pixel % width)] / reach;
    image.data.set(
      [...(value < 0 ? NEGATIVE : POSITIVE).map((full) => 247 + (full - 247) * Math.abs(value)), 255],
      4 * pixel,
    );
  }
  const canvas = element("canvas", { width, height, role: "img", ariaLabel: "A configuration of the field" });
  canvas.getContext("2d").putImageData(image, 0, 0);
  return canvas;
}
