// What forms.js and htmx_forms.js share. A submission is one sending of a form, with an id by which the server knows
// a repeat. apps/dashboard/submissions is the server's side.
//
// A reply is { status, text, header(name) }. Its status is 0 if none came.

import { clearToasts, showToast } from "./toasts.js";

const ids = new Map(); // by address
let csrfToken = document.body.dataset.csrfToken;

// An id lasts until its form has succeeded. So after a lost answer, another press is known to be a repeat.
export function headersFor(address) {
  if (!ids.has(address)) ids.set(address, crypto.getRandomValues(new Uint32Array(5)).join("-"));
  return { "Sandgate-Submission": ids.get(address), "X-CSRFToken": csrfToken };
}

export function forgetId(address) {
  ids.delete(address);
}

// Takes the CSRF token that a refusal offers. Returns whether the form should be sent again, which it must not be in
// another person's name.
export function takeNewToken(reply) {
  const token = reply.header("Sandgate-Token");
  if (token && !isAnotherPerson(reply)) csrfToken = token;
  return Boolean(token) && csrfToken === token;
}

function isAnotherPerson(reply) {
  const user = decodeURIComponent(reply.header("Sandgate-User") ?? "");
  return user !== "" && user !== document.body.dataset.user;
}

export function parsePage(text) {
  return new DOMParser().parseFromString(text, "text/html");
}

function withFullStop(text) {
  return text.replace(/\w$/, "$&.");
}

function reasonIn(reply) {
  if (reply.header("Content-Type")?.includes("json")) return JSON.parse(reply.text).error?.message;
  const page = parsePage(reply.text);
  const marked = page.querySelector("[data-refusal]");
  const content = page.querySelector("main") ?? page.body;
  const parts = marked ? [marked] : [...content.querySelectorAll("h1, p")];
  return parts.map((part) => withFullStop(part.textContent.trim())).join(" ");
}

export function showRefusal(reply) {
  clearToasts();
  if (reply.status === 0) {
    showToast("error", "Sandgate didn't answer, so this may or may not have been done. Press again: it won't be done twice.");
  } else if (reply.status === 401) {
    const link = Object.assign(document.createElement("a"), { href: "/accounts/login/", target: "_blank" });
    link.textContent = "Sign in in a new tab";
    showToast("error", "Your sign-in has lapsed, so nothing was done. ", link, ", then press again here.");
  } else if (isAnotherPerson(reply)) {
    showToast("error", "Someone else has signed in since this page was opened, so nothing was done. Reload the page.");
  } else if (reply.status === 500) {
    showToast("error", "This failed on the server, and may be partly done. What you typed is still here. ", reasonIn(reply));
  } else {
    showToast("error", reasonIn(reply) || `Sandgate answered with the status ${reply.status}.`);
  }
}

// Back can bring a page out of the browser's cache, and a press there is a new one.
addEventListener("pageshow", (event) => {
  if (event.persisted) ids.clear();
});
