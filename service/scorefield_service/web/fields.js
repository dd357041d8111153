// The latest configurations of an ensemble, as pictures.

import { fieldsOf } from "./api.js";
import { card, element } from "./dom.js";
import { sizeOf } from "./theories.js";
import { count, samplerOf } from "./words.js";

const SHOWN = 4;
const MOST_SITES = 2 ** 18;
const [NEGATIVE, POSITIVE] = [
  [33, 102, 172],
  [178, 24, 43],
];

export class FieldsView {
  #shown = 0;
  #pictures = element("div.fields");
  #caption = element("p.hint");

  constructor() {
    this.card = card("Configurations", this.#pictures, this.#caption);
    this.card.hidden = true;
  }

  /** An unfinished ensemble can be read only while its job is `active`. */
  async show(ensemble, active) {
    const { available, samples, method, ready, theory } = ensemble;
    if (available <= this.#shown || !(active || ready)) return;
    const limit = Math.min(available, SHOWN, Math.ceil(MOST_SITES / sizeOf(theory)));
    const fields = await fieldsOf(ensemble, available - limit, limit);
    const reach = Math.max(...fields.map((field) => field.reduce((most, value) => Math.max(most, Math.abs(value)), 0)));
    this.#pictures.replaceChildren(...fields.map((field) => picture(field, theory, reach)));
    this.card.firstChild.textContent = `Configurations: ${samplerOf(method)}`;
    const made = count(available) + (samples ? ` out of ${count(samples)}` : "");
    const key = theory.components ? "The hue is the angle of (φ¹, φ²), and the depth its length" : "Blue is φ < 0, red φ > 0";
    this.#caption.textContent = `The latest of ${made}. ${key}, up to ${reach.toFixed(1)}.`;
    this.card.hidden = false;
    this.#shown = available;
  }
}

const hueOf = (angle) => [0, 1, 2].map((third) => 128 + 110 * Math.cos(angle - (2 * Math.PI * third) / 3));

/** The plane of the last two axes that goes through the origin. */
function picture(field, { shape, components = 1 }, reach) {
  const [height, width] = [shape.at(-2) ?? 1, shape.at(-1)].map((extent) => Math.min(extent, 2048));
  const image = new ImageData(width, height);
  for (let pixel = 0; pixel < width * height; pixel++) {
    const at = components * (Math.floor(pixel / width) * shape.at(-1) + (pixel % width));
    const [first, second] = [field[at] / reach, components > 1 ? field[at + 1] / reach : 0];
    const colour = components > 1 ? hueOf(Math.atan2(second, first)) : first < 0 ? NEGATIVE : POSITIVE;
    const depth = Math.min(1, Math.hypot(first, second));
    image.data.set([...colour.map((full) => 247 + (full - 247) * depth), 255], 4 * pixel);
  }
  const canvas = element("canvas", { width, height, role: "img", ariaLabel: "A configuration of the field" });
  canvas.getContext("2d").putImageData(image, 0, 0);
  return canvas;
}
