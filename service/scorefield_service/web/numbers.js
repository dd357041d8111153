// Numbers, lists, lattices and terms as people type them. Text that can be read in two ways is refused.

const DECIMAL = /^[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?$/i;
const INFINITY = /^\+?(inf|infinity|∞)$/i;
const THOUSANDS = /^[1-9]\d{0,2}(?:(?:,\d{3})+|(?:\s\d{3})+)$/;
const COMMA_OF_EITHER_KIND = /^[+-]?[1-9]\d{0,2},\d{3}$/;
const POWER = /^([1-9]\d*)(?:\^([1-9]))?$/;
const RAISED_DIGITS = "¹²³⁴";
const LOWERED_DIGITS = "₀₁₂₃₄₅₆₇₈₉";

export const subscript = (digits) => digits.replace(/\d/g, (digit) => LOWERED_DIGITS[digit]);

/** With a decimal point or a decimal comma. */
export function real(typed) {
  const text = typed.trim().replace(/[−–]/g, "-");
  if (!text) throw new Error("give a number.");
  if (COMMA_OF_EITHER_KIND.test(text))
    throw new Error(`“${text}” can be read in two ways. Write ${text.replace(",", "")} or ${text}0.`);
  const value = Number(text.replace(",", "."));
  if (!DECIMAL.test(text) || !Number.isFinite(value)) throw new Error(`“${text}” is not a number.`);
  return value;
}

/** A number, or infinity as `inf`, which is how the service's JSON spells it. */
export const realOrInfinite = (typed) => (INFINITY.test(typed.trim()) ? "inf" : real(typed));

/** Such as 10000, 10,000, 10 000 or 1e4. But 10.000 is ten to some, and ten thousand to others. */
export function whole(typed) {
  const text = typed.trim();
  const value = real(THOUSANDS.test(text) ? text.replace(/\D/g, "") : text);
  if (!Number.isInteger(value) || (/[.,]\d{2,}$/.test(text) && !THOUSANDS.test(text)))
    throw new Error(`write a whole number in digits alone, and not “${text}”.`);
  if (!Number.isSafeInteger(value)) throw new Error(`“${text}” is too large.`);
  return value;
}

const withoutBrackets = (text) => text.replace(/^[\s([]+|[\s,)\]]+$/g, "");

/** A list, such as 8, 16. The leading zero in 1,024 shows that its comma is not a list's. */
export function extents(typed) {
  const parts = withoutBrackets(typed).split(/[\s,;]+/);
  if (!parts.every((part) => /^[1-9]\d*$/.test(part))) throw new Error("write whole numbers, such as 8, 16.");
  return parts.map(Number);
}

/** Such as 8x8, 8 8, 8² or 8^3x16. A lone 8 is a chain to the service, and more often a square to its writer. */
export function lattice(typed) {
  const text = withoutBrackets(typed).replace(/[¹²³⁴]/g, (digit) => `^${RAISED_DIGITS.indexOf(digit) + 1}`);
  if (/^\d+$/.test(text)) throw new Error(`write ${text}x${text} for a square, or ${text}^1 for a chain.`);
  const powers = text.split(/[x×*]/i.test(text) ? /[x×*]/i : /[\s,]+/).map((part) => POWER.exec(part.trim()));
  if (!powers.every(Boolean)) throw new Error("write whole extents joined by x, such as 8x8.");
  return powers.flatMap(([, extent, times = 1]) => Array(Number(times)).fill(Number(extent)));
}

/**
 * Coefficients by their powers, such as 6=0.02, 3=-0.1. A power may follow the `symbol`, as in c₆ = 0.02.
 *
 * A comma ends a term if a space follows it, or a power and its equals sign. Any other is a decimal comma. No coefficient
 * has an equals sign after it, so 6=0,02,3=1 has only one reading.
 */
export function terms(typed, symbol) {
  const text = withoutBrackets(typed).replace(/[₀-₉]/g, (digit) => LOWERED_DIGITS.indexOf(digit));
  const power = `(?:${symbol}_?)?(0|[1-9]\\d*)\\s*=`;
  const found = {};
  for (const part of text.replace(new RegExp(`[\\s,]+(?=${power})|,\\s`, "g"), ";").split(";")) {
    const term = part.trim();
    if (!term) continue;
    const [, index, coefficient] = new RegExp(`^${power}([^=]*)$`).exec(term) ?? [];
    if (!index) throw new Error(`write each as power=coefficient, such as 6=0.02, and not “${term}”.`);
    if (index in found) throw new Error(`the power ${index} is given twice.`);
    try {
      found[index] = real(coefficient);
    } catch (error) {
      throw new Error(`for the power ${index}, ${error.message}`);
    }
  }
  return found;
}
