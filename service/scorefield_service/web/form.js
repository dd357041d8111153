// The form that submits a study or a scan. The service judges the values, and its reasons get the form's labels.

import { onPress } from "./actions.js";
import { post } from "./api.js";
import { extents, lattice, real, whole } from "./numbers.js";
import { causesOf, sentence } from "./refusals.js";

const INPUT_AT = { "kappa.0": "low", "kappa.1": "high" };

export function setUpForm(form, onSubmitted) {
  const { kind, study, scan, method, max_seconds: seconds } = form.elements;
  function showFields() {
    study.hidden = kind.value !== "study";
    scan.hidden = kind.value !== "scan";
    seconds.disabled = kind.value === "scan" && method.value === "hmc";
  }
  form.addEventListener("change", showFields);
  showFields();

  // Settings keep their key until their job is known, so that another try after a lost answer finds the first job.
  const keys = new Map();
  onPress(form.querySelector("button"), form.querySelector(".problem"), async () => {
    for (const input of form.elements) input.ariaInvalid = null;
    const spec = specOf(form);
    const settings = JSON.stringify(spec);
    if (!keys.has(settings)) keys.set(settings, crypto.getRandomValues(new Uint32Array(4)).join("-"));
    const job = await post("v1/jobs", spec, { "Idempotency-Key": keys.get(settings) }).catch((error) => {
      throw error.status === 422 ? refusalOf(form, error.message) : error;
    });
    keys.delete(settings);
    onSubmitted(job);
  });
}

function specOf(form) {
  const given = Object.fromEntries(new FormData(form));
  function read(name, reader) {
    try {
      return reader(given[name]);
    } catch (error) {
      throw new Error(blame(form.elements[name], error.message));
    }
  }
  const optional = (name, reader) => (given[name]?.trim() ? read(name, reader) : undefined);

  const particular =
    given.kind === "study"
      ? { theory: { shape: read("shape", lattice), kappa: read("kappa", real), lambda: read("lambda", real) } }
      : {
          sizes: read("sizes", extents),
          dimensions: optional("dimensions", whole),
          kappa: [read("low", real), read("high", real)],
          method: given.method,
          points: optional("points", whole),
          lambda: read("lambda", real),
        };
  return {
    kind: given.kind,
    ...particular,
    samples: optional("samples", whole),
    max_seconds: optional("max_seconds", real),
    seed: optional("seed", whole),
  };
}

/** Gives only the first cause for each input, as later ones follow from it. */
function refusalOf(form, detail) {
  const sentences = new Map();
  for (const { path, cause } of causesOf(detail)) {
    const [field, index] = path.split(".");
    const name = INPUT_AT[path] ?? (field === "shape" && form.elements.kind.value === "scan" ? "sizes" : field);
    const input = form.elements[name];
    const words = index && !(path in INPUT_AT) ? `each extent ${cause}` : cause;
    if (!sentences.has(name)) sentences.set(name, sentence(input ? blame(input, words) : words));
  }
  return new Error([...sentences.values()].join(" "));
}

/** Marks an input as wrong, and puts its label before the cause. */
function blame(input, cause) {
  input.ariaInvalid = "true";
  return `${input.labels[0].firstChild.textContent.trim()}: ${cause}`;
}
