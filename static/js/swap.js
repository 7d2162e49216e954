// Replacing a part of a page with a newer rendering. An element's counterpart is the same element in that rendering.

import { showTimes } from "./times.js";

const REASON = ".verdict textarea";

export function parse(html) {
  const template = document.createElement("template");
  template.innerHTML = html;
  return template.content.firstElementChild;
}

export function activate(element) {
  htmx.process(element);
  showTimes(element);
}

// What the reader opened, chose, typed or focused stays as it was.
export function replace(old, fresh) {
  const focused = old.contains(document.activeElement) ? document.activeElement : null;
  const counterpart = focused ? counterpartOf(focused, old, fresh) : null;
  keepFolds(old, fresh);
  keepReason(old, fresh);
  if (isSameRequest(old, fresh)) keepChoices(old, fresh);
  old.replaceWith(fresh);
  const toFocus = focused?.isConnected ? focused : counterpart;
  toFocus?.focus({ preventScroll: true });
  activate(fresh);
}

// A step of a run gets another request when its first goes stale.
function isSameRequest(old, fresh) {
  const requestIn = (root) => root.querySelector(".decide")?.dataset.decides;
  return requestIn(old) === requestIn(fresh);
}

function counterpartOf(control, old, fresh) {
  if (control.id) return fresh.querySelector(`#${CSS.escape(control.id)}`);
  if (!control.matches(".decide [name]") || !isSameRequest(old, fresh)) return null;
  const value = control.matches("button") ? `[value=${control.value}]` : "";
  return fresh.querySelector(`.decide [name=${control.name}]${value}`);
}

// A fold is known by its summary, without the numbers in that, which can change.
function keepFolds(old, fresh) {
  const label = (fold) => fold.firstElementChild.textContent.replace(/\d+/g, "");
  const open = new Set([...old.querySelectorAll("details[open]")].map(label));
  for (const fold of fresh.querySelectorAll("details")) {
    if (!fold.open && open.has(label(fold))) fold.open = true;
  }
}

function keepChoices(old, fresh) {
  for (const select of old.querySelectorAll(".decide select")) {
    const counterpart = fresh.querySelector(`.decide [name=${select.name}]`);
    if (counterpart) counterpart.value = select.value;
  }
}

// The field itself moves, with its caret. It stays when its form goes, or the next letters would land on the page.
function keepReason(old, fresh) {
  const field = old.querySelector(REASON);
  if (field && (field.value || field === document.activeElement)) placeReason(field, fresh);
}

export function placeReason(field, root) {
  const counterpart = root.querySelector(REASON);
  const verdict = root.querySelector(".verdict");
  if (counterpart) {
    field.ariaLabel = counterpart.ariaLabel;
    counterpart.replaceWith(field);
  } else if (verdict && !wasSent(field, verdict)) {
    const label = Object.assign(document.createElement("label"), { className: "unsent" });
    field.ariaLabel = null;
    field.placeholder = "";
    label.append("Your reason, which was not sent", field);
    verdict.append(label);
  }
}

function wasSent(field, verdict) {
  const words = (text) => text.trim().split(/\s+/).join(" ");
  return [...verdict.querySelectorAll("q")].some((quote) => words(quote.textContent) === words(field.value));
}
