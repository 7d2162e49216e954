// One press of a form's button, as the server sees it. apps/dashboard/submissions is the other side.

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

// A reply is { status, text, header(name) }. Its status is 0 if none came.
// Returns whether the form should be sent again, which it must not be in another person's name.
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

function reasonIn(reply) {
  if (reply.header("Content-Type")?.includes("json")) return JSON.parse(reply.text).error?.message;
  const page = parsePage(reply.text);
  const marked = page.querySelector("[data-refusal]");
  const parts = marked ? [marked] : (page.querySelector("main") ?? page.body).querySelectorAll("h1, p");
  return [...parts].map((part) => part.textContent.trim().replace(/\w$/, "$&.")).join(" ");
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
addEventListener("pageshow", (event) => event.persisted && ids.clear());
