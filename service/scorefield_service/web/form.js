// The form that submits a study or a scan. The service judges the values, and its reasons get the form's labels.

import { onPress } from "./actions.js";
import { post } from "./api.js";
import { element } from "./dom.js";
import { extents, lattice, real, subscript, whole } from "./numbers.js";
import { COUPLINGS, VARIED } from "./phi4.js";
import { causesOf, sentence } from "./refusals.js";

const FIXED = COUPLINGS.filter((coupling) => coupling !== VARIED);
const INPUT_AT = { [`${VARIED.field}.0`]: "low", [`${VARIED.field}.1`]: "high" };

export function setUpForm(form, onSubmitted) {
  addCouplings(form);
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

function addCouplings(form) {
  const [low, high] = VARIED.initialRange;
  const ends = [
    { ...VARIED, field: "low", label: `${VARIED.symbol} from`, initial: low },
    { ...VARIED, field: "high", label: `${VARIED.symbol} to`, initial: high },
  ];
  form.querySelector("#varied-coupling").replaceWith(inputFor(VARIED));
  form.querySelector("#range-of-coupling").replaceWith(...ends.map(inputFor));
  form.querySelector("#fixed-couplings").replaceWith(...FIXED.map(inputFor));
}

/** A phone's decimal keypad may have no minus and has no letters, so a coupling that needs them gets the whole keyboard. */
function inputFor({ field, symbol, label = symbol, hint, initial = "", usual = "none", signed, unbounded, indexed }) {
  const input = element("input", {
    name: field,
    defaultValue: initial,
    placeholder: initial ? "" : usual,
    inputMode: signed || unbounded ? "text" : "decimal",
    autocapitalize: "off",
    spellcheck: false,
  });
  return element(indexed ? "label.wide" : "label", label, input, hint && element("span.hint", hint));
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
  const valuesOf = (couplings) =>
    Object.fromEntries(couplings.map((each) => [each.field, (each.initial ? read : optional)(each.field, each.read)]));

  const particular =
    given.kind === "study"
      ? { theory: { shape: read("shape", lattice), ...valuesOf(COUPLINGS) } }
      : {
          sizes: read("sizes", extents),
          dimensions: optional("dimensions", whole),
          [VARIED.field]: [read("low", VARIED.read), read("high", VARIED.read)],
          method: given.method,
          points: optional("points", whole),
          ...valuesOf(FIXED),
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
    const [name, words] = locate(path, cause, form.elements.kind.value);
    const input = form.elements[name];
    if (!sentences.has(name)) sentences.set(name, sentence(input ? blame(input, words) : words));
  }
  return new Error([...sentences.values()].join(" "));
}

/** The name of the input that a cause is about, if there is one, and what to say of it. */
function locate(path, cause, kind) {
  if (!path) return [COUPLINGS.find(({ refusals }) => refusals?.test(cause))?.field, cause];
  if (path in INPUT_AT) return [INPUT_AT[path], cause];
  const [field, index] = path.split(".");
  const name = field === "shape" && kind === "scan" ? "sizes" : field;
  if (!index) return [name, cause];
  const coupling = COUPLINGS.find((each) => each.field === field);
  return [name, `${coupling ? coupling.symbol + subscript(index) : "each extent"} ${cause}`];
}

/** Marks an input as wrong, and puts its label before the cause. */
function blame(input, cause) {
  input.ariaInvalid = "true";
  return `${input.labels[0].firstChild.textContent.trim()}: ${cause}`;
}
