// Theories as people read them. One that names a `family` is not φ⁴, and its couplings keep the names of its JSON.

import { subscript } from "./numbers.js";
import { COUPLINGS, VARIED } from "./phi4.js";

/** No line breaks at its spaces. */
const equation = (name, value) => `${name}\u00a0=\u00a0${value}`;

/** How many numbers one configuration has. */
export const sizeOf = ({ shape, components = 1 }) => shape.reduce((product, extent) => product * extent, components);

/** Such as `8×8, κ = 0.3, λ = 0.05` or `membrane, 3×4, rigidity = 0.1`, and where it was reweighted from. */
export function describeTheory({ family, shape, survey: _, ...couplings }, reweightedFrom) {
  const lattice = `${shape.length > 1 ? "" : "chain of "}${shape.join("×")}`;
  const parts = family
    ? [family, lattice, ...Object.entries(couplings).map(([name, value]) => equation(name, JSON.stringify(value)))]
    : [lattice, ...equationsOf(couplings)];
  if (reweightedFrom != null)
    parts.push(`reweighted from ${family ? reweightedFrom : equation(VARIED.symbol, reweightedFrom)}`);
  return parts.join(", ");
}

export function describeScan(spec) {
  const couplings = { ...spec, [VARIED.field]: spec[VARIED.field].join(" to ") };
  return [equation("L", spec.sizes.join(", ")), ...equationsOf(couplings)].join(", ");
}

function equationsOf(couplings) {
  return COUPLINGS.filter(({ field }) => field in couplings).flatMap(({ field, symbol, indexed }) =>
    indexed
      ? Object.entries(couplings[field]).map(([index, value]) => equation(symbol + subscript(index), value))
      : equation(symbol, couplings[field] === "inf" ? "∞" : couplings[field]),
  );
}
