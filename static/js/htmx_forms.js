// Makes the forms and buttons that htmx posts behave like those of forms.js: each does its work once, keeps what was
// typed, and shows its outcome.

import { forgetId, headersFor, showRefusal, takeNewToken } from "./submission.js";
import { clearToasts, keepToastsAwayFrom, showToast } from "./toasts.js";
import { hasUnsentInput, prepareReset } from "./unsent_input.js";

const busy = new WeakSet();
const retried = new WeakSet();

// Anything else that posts is a look-up, such as trying a command against the policy.
function isSubmission({ verb, elt }) {
  return verb === "post" && elt.matches("form, button");
}

function replyOf(xhr) {
  return { status: xhr.status, text: xhr.responseText, header: (name) => xhr.getResponseHeader(name) };
}

// A view can also answer a refusal with a part of the page, which htmx swaps in.
function isToastRefusal(reply) {
  if (reply.status === 0 || reply.status >= 500 || reply.status === 401) return true;
  if (reply.status < 400) return false;
  return reply.text.includes("data-refusal") || reply.header("Content-Type")?.includes("json");
}

function showSuccess(reply) {
  const messages = JSON.parse(reply.header("Sandgate-Messages") ?? "[]");
  for (const { level, text } of messages) showToast(level, text);
  if (!messages.length && reply.header("Sandgate-Repeat")) showToast("success", "That was done already, and not again.");
}

function finish({ elt, path, triggeringEvent }, reply, reset) {
  if (reply.header("HX-Redirect")) {
    // The page is leaving, so the form stays busy unless Back brings the page out of the cache.
    addEventListener("pageshow", () => busy.delete(elt), { once: true });
    return;
  }
  busy.delete(elt);
  const wasRetry = retried.delete(elt);
  if (takeNewToken(reply) && !wasRetry && elt.isConnected) {
    retried.add(elt);
    if (elt.matches("form")) elt.requestSubmit(triggeringEvent?.submitter);
    else elt.click();
  } else if (isToastRefusal(reply)) {
    showRefusal(reply);
  } else if (reply.status < 400) {
    forgetId(path);
    if (reset) {
      reset();
      elt.closest("dialog")?.close();
    }
    clearToasts();
    showSuccess(reply);
  }
}

// htmx would queue a second press, and send it after the first.
document.addEventListener("htmx:confirm", (event) => {
  if (busy.has(event.detail.elt)) event.preventDefault();
});

document.addEventListener("htmx:configRequest", ({ detail }) => {
  if (detail.verb !== "post") return;
  const headers = headersFor(detail.path);
  detail.formData.delete("csrfmiddlewaretoken"); // it goes in a header, which can be renewed
  if (isSubmission(detail)) Object.assign(detail.headers, headers);
  else detail.headers["X-CSRFToken"] = headers["X-CSRFToken"];
});

document.addEventListener("htmx:beforeSend", ({ detail: { requestConfig, xhr } }) => {
  if (!isSubmission(requestConfig)) return;
  const { elt } = requestConfig;
  const reset = "reset" in elt.dataset ? prepareReset(elt) : null;
  busy.add(elt);
  keepToastsAwayFrom(elt);
  clearToasts();
  // This listens on the request and not on the element, which a live update may have removed by then.
  xhr.addEventListener("loadend", () => finish(requestConfig, replyOf(xhr), reset));
});

document.addEventListener("htmx:beforeSwap", ({ detail }) => {
  if (isSubmission(detail.requestConfig) && isToastRefusal(replyOf(detail.xhr))) detail.shouldSwap = false;
});

// A poll or a look-up must not take the page to the sign-in while something is typed on it.
document.addEventListener("htmx:beforeOnLoad", (event) => {
  if (isSubmission(event.detail.requestConfig)) return;
  const reply = replyOf(event.detail.xhr);
  const hasLapsed = reply.header("HX-Redirect")?.startsWith("/accounts/login/");
  if (takeNewToken(reply) || (hasLapsed && hasUnsentInput())) event.preventDefault();
});

for (const failure of ["htmx:sendError", "htmx:responseError"]) {
  document.addEventListener(failure, ({ detail: { requestConfig } }) => {
    if (requestConfig.verb !== "post" || isSubmission(requestConfig)) return;
    clearToasts();
    showToast("warning", "Sandgate couldn't check that, so the answer on the page may be an old one.");
  });
}
