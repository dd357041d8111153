// Buttons that act once, however they are pressed.

import { NoAnswerError } from "./api.js";
import { element, say } from "./dom.js";
import { sentence } from "./refusals.js";

const REST_MILLISECONDS = 600;

/**
 * Runs `action` when the button is pressed, and shows its failure in `problem`.
 *
 * The button is disabled until the action is over, and long enough to miss the second of two quick taps or keys. The
 * second click of a double click never counts, even where the first has brought this button under the pointer.
 */
export function onPress(button, problem, action) {
  (button.form ?? button).addEventListener("keydown", (event) => {
    if (event.key === "Enter" && event.repeat) event.preventDefault();
  });
  button.addEventListener("click", async (event) => {
    event.preventDefault();
    if (event.detail > 1) return;
    const rest = new Promise((resolve) => setTimeout(resolve, REST_MILLISECONDS));
    button.disabled = true;
    try {
      say(problem, null);
      await action();
      await rest;
    } catch (error) {
      say(problem, failureOf(error));
    }
    button.disabled = false;
  });
}

export function button(label, problem, action) {
  const node = element("button", label);
  onPress(node, problem, action);
  return node;
}

/** The message stays until the next try, so it tells of trouble that may pass as a thing of the past. */
function failureOf(error) {
  if (error instanceof NoAnswerError) return "That got no answer. It is safe to try again.";
  if (error.status >= 500) return `At ${new Date().toLocaleTimeString()} the service answered: ${error.message}.`;
  return sentence(error.message);
}
