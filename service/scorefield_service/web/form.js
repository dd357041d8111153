// The form that submits a study or a scan. The service judges the values, and its reasons are shown as they come.

import { post } from "./api.js";
import { say } from "./dom.js";

export function setUpForm(form, onSubmitted) {
  const { kind, study, scan, method, max_seconds: seconds } = form.elements;
  function showFields() {
    study.hidden = kind.value !== "study";
    scan.hidden = kind.value !== "scan";
    seconds.disabled = kind.value === "scan" && method.value === "hmc";
  }
  form.addEventListener("change", showFields);
  showFields();

  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    const [problem, submit] = [form.querySelector(".problem"), form.querySelector("button")];
    submit.disabled = true;
    try {
      say(problem, null);
      onSubmitted(await post("v1/jobs", specOf(form)));
    } catch (error) {
      say(problem, error.message);
    }
    submit.disabled = false;
  });
}

function specOf(form) {
  const given = Object.fromEntries(new FormData(form));
  const labelOf = (name) => form.elements[name].labels[0].firstChild.textContent.trim();

  function parse(name, text) {
    if (/^[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?$/i.test(text) && Number.isFinite(Number(text))) return Number(text);
    const hint = text.includes(",") ? " Use a decimal point, and no separators." : "";
    throw new Error(text ? `${labelOf(name)}: “${text}” is not a number.${hint}` : `${labelOf(name)}: give a number.`);
  }
  const number = (name) => parse(name, given[name].trim());
  const optional = (name) => (given[name]?.trim() ? number(name) : undefined);
  const list = (name, separator) =>
    given[name]
      .trim()
      .split(separator)
      .map((text) => parse(name, text));

  const shared = {
    kind: given.kind,
    samples: optional("samples"),
    max_seconds: optional("max_seconds"),
    seed: optional("seed"),
  };
  if (given.kind === "study") {
    return {
      ...shared,
      theory: { shape: list("shape", /\s*[x×,]\s*/i), kappa: number("kappa"), lambda: number("lambda") },
    };
  }
  return {
    ...shared,
    sizes: list("sizes", /[\s,]+/),
    dimensions: optional("dimensions"),
    kappa: [number("low"), number("high")],
    lambda: number("lambda"),
    method: given.method,
    points: optional("points"),
  };
}
