// Outcomes, shown where the person is looking: in the open dialog, or else at an edge of the window.

const SUCCESS_MILLISECONDS = 10000;
const TONES = { success: "good", error: "bad" };
const toasts = document.getElementById("toasts");

// `level` is one of Django's: success, info, warning or error. Only a success goes away by itself.
export function showToast(level, ...content) {
  const toast = document.getElementById("toast-template").content.firstElementChild.cloneNode(true);
  toast.classList.replace("tone-bad", `tone-${TONES[level] ?? "attention"}`);
  toast.querySelector("span").append(...content);
  // All that is outside a modal dialog is dimmed, and hidden from screen readers.
  const place = document.querySelector("dialog:modal") ?? document.body;
  if (toasts.parentElement !== place) place.append(toasts);
  toasts.append(toast);
  toast.scrollIntoView({ block: "nearest" });
  if (level === "success") setTimeout(() => toast.remove(), SUCCESS_MILLISECONDS);
}

export function clearToasts() {
  toasts.replaceChildren();
  if (toasts.parentElement !== document.body) document.body.append(toasts);
}

// A refusal must not cover the button that is to be pressed again, so toasts take the window's other half.
export function keepToastsAwayFrom(element) {
  toasts.classList.toggle("at-top", element.getBoundingClientRect().bottom > innerHeight / 2);
}

// A dialog's `close` event comes late, so what was shown since it closed is outside it by then, and stays.
function clearToastsInClosedDialog(event) {
  if (event.target.contains(toasts)) clearToasts();
}
document.addEventListener("close", clearToastsInClosedDialog, { capture: true });

// The messages that come with a page stay in view at first. Later they would only cover a run's Stop button.
function unpinMessagesLater() {
  const messages = document.querySelector(".messages");
  setTimeout(() => messages?.classList.add("unpinned"), SUCCESS_MILLISECONDS);
}
document.addEventListener("sandgate:replaced", unpinMessagesLater);
unpinMessagesLater();
