// All that the page knows of φ⁴ theory. The form, the titles of jobs and the words of refusals are made from this table.

import { real, realOrInfinite, terms, whole } from "./numbers.js";

/**
 * The couplings, in the order in which they are shown.
 *
 * `field` names one in JSON, and `symbol` in titles. Its input has the `label`, or else the symbol, and `read` turns the
 * text into the value. An input with no `initial` text may stay empty, for its `usual` value. One that is `signed` can be
 * negative, one that is `unbounded` can be `inf`, and one that is `indexed` holds a number for each index. `refusals`
 * matches those of a whole theory that are this input's fault.
 */
export const COUPLINGS = [
  { field: "kappa", symbol: "κ", read: real, initial: "0.2705", initialRange: ["0.26", "0.28"] },
  {
    field: "lambda",
    symbol: "λ",
    hint: "inf is the Ising model, or spins of length 1",
    read: realOrInfinite,
    initial: "0.022",
    unbounded: true,
  },
  { field: "external_field", symbol: "h", label: "External field h", read: real, signed: true },
  {
    field: "terms",
    symbol: "c",
    label: "Further terms",
    hint: "Each p=c adds c·φᵖ: 6=0.02, 3=-0.1",
    read: (typed) => terms(typed, "c"),
    signed: true,
    indexed: true,
    refusals: /not bounded below|no further terms|no term has the power/,
  },
  { field: "components", symbol: "N", label: "Components N", hint: "Up to 8, for O(N)", read: whole, usual: "1" },
];

/** The coupling that scans and reweighting vary. */
export const VARIED = COUPLINGS[0];
