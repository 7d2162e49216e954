// Replacing part of a page with its newer self.

import { showTimes } from "./times.js";

const SETTLE_MILLISECONDS = 500;

export function parse(html) {
  const template = document.createElement("template");
  template.innerHTML = html;
  return template.content.firstElementChild;
}

export function activate(element) {
  htmx.process(element);
  showTimes(element);
}

function digestIn(root) {
  return root.querySelector("[name=digest]")?.value;
}

// What the reader opened, chose, typed or focused stays as it was, unless another request has taken its place.
export function replace(old, fresh) {
  const isAnother = digestIn(old) !== digestIn(fresh) && digestIn(fresh);
  const focused = old.contains(document.activeElement) && document.activeElement;
  let heir = null;
  if (!isAnother) {
    const label = (fold) => fold.firstElementChild.textContent.replace(/\d+/g, "");
    const open = new Set([...old.querySelectorAll("details[open]")].map(label));
    for (const fold of fresh.querySelectorAll("details")) fold.open ||= open.has(label(fold));
    for (const control of old.querySelectorAll(".decide [name]:not([type=hidden])")) {
      const isButton = control.matches("button");
      const twin = fresh.querySelector(`.decide [name=${control.name}]${isButton ? `[value=${control.value}]` : ""}`);
      if (twin && !isButton) twin.value = control.value;
      if (control === focused) heir = twin;
    }
  }
  old.replaceWith(fresh);
  if (focused) (heir ?? document.getElementById(focused.id))?.focus({ preventScroll: true });
  activate(fresh);
  // A click or key that was meant for the last request must not land on this one.
  for (const button of isAnother ? fresh.querySelectorAll(".decide button") : []) {
    button.disabled = true;
    setTimeout(() => (button.disabled = false), SETTLE_MILLISECONDS);
  }
}
