// What a finished job has found: a summary, and panels of charts.

import { Chart, COLOUR_OF, COLOURS } from "./charts.js";
import { card, element, table } from "./dom.js";
import { VARIED } from "./phi4.js";
import { count, measured, percent, samplerOf } from "./words.js";

const SCANNED = {
  binder_cumulant: "Binder cumulant",
  abs_magnetization: "Magnetization ⟨|m|⟩",
  susceptibility: "Susceptibility V(⟨m²⟩ − ⟨m⟩²)",
  abs_susceptibility: "Susceptibility V(⟨m²⟩ − ⟨|m|⟩²)",
  helicity_modulus: "Helicity modulus",
};
const NOT_REACHED = "The error that was asked for was not reached, within the limits on the work and on its precision.";
const REMARKS = {
  signs_randomised: "The signs of m were randomised, as the import does not visit both vacua freely.",
  vacua_reweighted: "The vacua were reweighted, as the import does not visit both freely.",
};

/** It goes by what the result holds, so that any kind of job can be shown. */
export function resultOf(result) {
  if (result.recipe) return [card("Result", element("p", trainingOf(result)))];
  if (result.crossings)
    return [
      card("Binder crossings", crossingsOf(result), verdictOf(result)),
      element("div.panels", scanCharts(result)),
    ];
  const sides = result.training ? [result.diffusion, result.hmc] : [result];
  const training = result.training && element("p.hint", trainingOf(result.training));
  const remarks = Object.entries(REMARKS).map(([name, text]) => result.diagnostics?.[name] && element("p.hint", text));
  const missed = sides[0].diagnostics?.error_reached === false && element("p.hint", NOT_REACHED);
  return [
    card("Observables", training, ...remarks, missed, observablesOf(sides, result.z), verdictOf(result)),
    element("div.panels", curveCharts(sides)),
  ];
}

const trainingOf = ({ ess, updates, seconds }) =>
  `Trained to ESS ${percent(ess)} in ${count(updates)} updates and ${seconds.toFixed(0)} s.`;

function verdictOf({ reliable, problems }) {
  if (reliable) return element("p.verdict", "Reliable: the checks passed.");
  const causes = element(
    "ul",
    problems.map((problem) => element("li", problem)),
  );
  return element("div.problem", element("strong", "Unreliable: do not quote these numbers."), causes);
}

function observablesOf(sides, z) {
  const numbers = sides.map((side) => (side.reliable ? side.observables : side.unchecked));
  const row = (label, cells, score) => [label, ...cells, ...(z ? [score?.toFixed(1)] : [])];
  const worth = sides.map((side) => count(side.equivalent_samples ?? side.effective_samples));
  const names = [...new Set(numbers.flatMap(Object.keys))];
  return table(
    [
      "Observable",
      ...sides.map((side) => samplerOf(side.method) + (side.reliable ? "" : " (unchecked)")),
      ...(z ? ["z"] : []),
    ],
    [
      ...names.map((name) =>
        row(
          name,
          numbers.map((each) => each[name] && measured(each[name])),
          z?.[name],
        ),
      ),
      row(
        "effective samples",
        sides.map((side) => count(side.effective_samples)),
      ),
      ...(sides.some((side) => side.equivalent_samples) ? [row("worth independent ones", worth)] : []),
      row(
        "ESS",
        sides.map((side) => percent(side.ess)),
      ),
    ],
  );
}

function curveCharts(sides) {
  const [histograms, twoPoints] = [[], []];
  for (const side of sides) {
    const curves = side.curves ?? side.unchecked_curves;
    if (!curves) continue;
    const { edges, raw, reweighted } = curves.histogram;
    const line = { label: samplerOf(side.method), colour: COLOUR_OF[side.method] ?? COLOURS[2] };
    const x = raw.map((_, bin) => (edges[bin] + edges[bin + 1]) / 2);
    // A study shows the raw histogram of its draws alone, though mirror images may change that of HMC too.
    if (side === sides[0] && raw.some(({ value }, bin) => value !== reweighted[bin].value)) {
      histograms.push({
        label: "Before reweighting",
        colour: COLOUR_OF.raw,
        dashed: true,
        x,
        values: raw.map(({ value }) => ({ value })),
      });
    }
    histograms.push({ ...line, x, values: reweighted });
    twoPoints.push({ ...line, x: [...curves.two_point.keys()], values: curves.two_point });
  }
  if (!twoPoints.length) return [];
  const m = sides[0].theory.components ? "|m|" : "m";
  return [
    new Chart(`Histogram of ${m}`, m, histograms).card,
    new Chart("Two-point function at zero momentum", "distance", twoPoints).card,
  ];
}

function crossingsOf({ crossings, z }) {
  if (!crossings.length)
    return element(
      "p",
      `There is no clear crossing. It takes two sizes, a range of ${VARIED.symbol} around it, and enough samples.`,
    );
  const rows = crossings.map(({ method, sizes, [VARIED.field]: coupling, binder_cumulant: cumulant }) => [
    sizes.join(" and "),
    samplerOf(method),
    measured(coupling),
    measured(cumulant),
  ]);
  const apart = Object.entries(z).map(([sizes, score]) =>
    element("p.hint", `The samplers' crossings ${sizes} are ${Math.abs(score).toFixed(1)}σ apart.`),
  );
  return element("div", table(["Sizes", "Sampler", VARIED.symbol, "Binder cumulant"], rows), apart);
}

function scanCharts({ [VARIED.field]: couplings, curves, crossings }) {
  const sizes = [...new Set(curves.map((curve) => curve.size))];
  const scanned = Object.entries(SCANNED).filter(([name]) => name in curves[0].observables);
  return scanned.map(([name, title]) => {
    const lines = curves.map(({ method, size, observables }) => ({
      label: `L = ${size}, ${samplerOf(method)}`,
      colour: COLOURS[sizes.indexOf(size)],
      dashed: method === "diffusion",
      x: couplings,
      values: observables[name],
    }));
    const marks =
      name === "binder_cumulant" ? crossings.map((crossing) => ({ x: crossing[VARIED.field], y: crossing[name] })) : [];
    return new Chart(title, VARIED.symbol, lines, { marks }).card;
  });
}
