// Signing in and out.

import { accepts } from "./api.js";
import { say } from "./dom.js";
import { takeTokenFromAddress, token, tokenIn } from "./token.js";

/** Ends once the page may use the service: by the token of its link, by a stored one, or by one that is typed. */
export async function signIn(form, signOut) {
  let given = await takeTokenFromAddress();
  if (document.body.dataset.access === "open") return token.forget(); // which was another service's
  token.onChangeElsewhere(() => location.reload());
  form.onsubmit = (event) => event.preventDefault();
  while (!(await adopt(given)) && !(await adopt(token.get()))) {
    say(form.querySelector(".problem"), given && "That is not this service's token.");
    form.hidden = false;
    await new Promise((resolve) => form.addEventListener("submit", resolve, { once: true }));
    const typed = form.elements.token.value.trim();
    given = tokenIn(typed) ?? typed;
  }
  [form.hidden, signOut.hidden] = [true, false];
  signOut.onclick = () => {
    token.forget();
    location.reload();
  };
}

async function adopt(candidate) {
  // A header cannot carry other characters, and no token has them.
  const sound = /^[ -~]+$/.test(candidate ?? "") && (await accepts(candidate));
  if (sound) token.set(candidate);
  return sound;
}
