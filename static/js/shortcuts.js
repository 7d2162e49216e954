// The keyboard's shortcuts for deciding, and what keeps a typed word from being taken for them.

import { mayDecide } from "./decision_locks.js";
import { actWhenQuiet, cancelWaitingKeys, waitingKey } from "./delayed_keys.js";
import { clearNote, showNote } from "./decision_note.js";

const OFF_SETTING = "sandgate-keys-off"; // the key in localStorage
const AFTER_SCOPE = ["s", "a", "y"]; // choosing a scope and approving can be one quick sequence
// In a decision's own menus the keys keep their meaning. The browser would use a letter to pick a wider grant.
const FIELDS = "textarea, select:not(.decide select), input:not([type=checkbox])";

// Whether the person is writing words, in a field or not. Only they can end that: a field that vanishes doesn't.
let isWriting = false;

function stopWriting() {
  isWriting = false;
  clearNote();
}

function cautionsOf(request) {
  const cautions = [...request.querySelectorAll(".risks li")].map((mark) => mark.textContent);
  if (request.querySelector("[data-rehearsing]")) cautions.push("Its rehearsal has not finished");
  return cautions;
}

// Returns the action of each key: those that are usual, and those that answer the question "Press y to approve it".
function actionsOn(inbox) {
  // `findForm` is asked again after the wait. Nothing is done unless it still gives what the key was aimed at.
  function onFormWhenQuiet(findForm, event, act) {
    const aimed = findForm();
    if (!aimed || !mayDecide(aimed, event)) return;
    const { decides, version } = aimed.dataset;
    actWhenQuiet(event.key, () => {
      const form = findForm();
      if (form?.dataset.decides === decides && form.dataset.version === version) act(form);
      else showNote("That did nothing, because the page had just changed. Look again, then decide.");
    });
  }

  function submit(findForm, decision, event) {
    // htmx sends a button's value only if it was clicked.
    onFormWhenQuiet(findForm, event, (form) => form.querySelector(`button[value=${decision}]`).click());
  }

  function approve(event) {
    const form = inbox.decisionForm();
    if (!form) return;
    const cautions = cautionsOf(form.closest(".request"));
    if (!cautions.length) {
      submit(inbox.decisionForm, "approve", event);
      return;
    }
    if (!mayDecide(form, event)) return;
    const warning = form.querySelector(".confirm");
    warning.textContent = `${cautions.join(", ")}. Press y to approve it, or n not to.`;
    warning.hidden = false;
    warning.scrollIntoView({ block: "nearest" });
  }

  function switchScope(form) {
    const { scope } = form.elements;
    if (!scope) return;
    scope.selectedIndex = (scope.selectedIndex + 1) % scope.length;
    scope.scrollIntoView({ block: "nearest" });
    document.getElementById("announcer").textContent = scope.selectedOptions[0].text;
  }

  function writeReason() {
    isWriting = true; // a sentence follows, even if its request has just closed
    const form = inbox.tickedForm() ?? inbox.decisionForm();
    if (form) form.elements.reason.focus();
    else showNote("There is no open request to give a reason for. Press Esc to use the keys again.");
  }

  return {
    usual: {
      j: () => inbox.move(1),
      k: () => inbox.move(-1),
      x: inbox.tick,
      a: approve,
      d: (event) => submit(() => inbox.tickedForm() ?? inbox.decisionForm(), "deny", event),
      r: writeReason,
      s: (event) => onFormWhenQuiet(inbox.decisionForm, event, switchScope),
      "?": () => document.getElementById("keys").showModal(),
    },
    confirming: { y: (event) => submit(inbox.decisionForm, "approve", event), n: () => {} },
  };
}

// Cancels the keys that are waiting if this one follows them, since together they may be the start of a word.
// Returns whether this key is only the waiting one again, which must not decide twice.
function checkAgainstWaitingKey(event) {
  const waiting = waitingKey();
  const followsScope = waiting === "s" && AFTER_SCOPE.includes(event.key);
  if (!waiting || followsScope) return false;
  if (event.key === waiting) return true;
  cancelWaitingKeys();
  if (event.key.length === 1) isWriting = true;
  return false;
}

function runShortcut(event, inbox, { usual, confirming }) {
  const warning = inbox.decisionForm()?.querySelector(".confirm:not([hidden])");
  if (warning) warning.hidden = true;
  if (event.key.length > 1) return; // Enter, an arrow and the like
  if (event.key === " " && !isWriting && !warning) return; // it scrolls, or presses the focused control
  const isShortcut = event.key in usual || (warning && event.key in confirming);
  if (!isShortcut) isWriting = true;
  event.preventDefault();
  if (isWriting) {
    showNote("You are typing outside a field, so the keys do nothing. Press Esc to use them.");
    return;
  }
  const actions = warning ? confirming : usual;
  actions[event.key]?.(event);
}

// `inbox` has four functions. `decisionForm()` and `tickedForm()` return the form of the shown request and that of the
// ticked rows, or null. `move(step)` chooses another row, and `tick()` ticks the chosen one.
export function listenForShortcuts(inbox) {
  const toggle = document.getElementById("use-keys");
  toggle.checked = !localStorage[OFF_SETTING];
  toggle.addEventListener("change", () => {
    localStorage[OFF_SETTING] = toggle.checked ? "" : "yes";
  });
  const actions = actionsOn(inbox);

  document.addEventListener("pointerdown", (event) => {
    stopWriting();
    cancelWaitingKeys();
    isWriting = event.target.matches(FIELDS);
  });
  document.addEventListener("focusin", (event) => {
    if (!isWriting) isWriting = event.target.matches(FIELDS);
  });

  document.addEventListener("keydown", (event) => {
    const hasModifier = event.ctrlKey || event.metaKey || event.altKey;
    if (hasModifier || document.querySelector("dialog[open]")) return;
    if (event.key === "Escape" || event.key === "Tab") stopWriting();
    const isDoubled = checkAgainstWaitingKey(event);
    if (isDoubled) {
      event.preventDefault();
      return;
    }
    if (event.target.matches(FIELDS)) {
      if (event.key === "Escape") event.target.blur();
      return;
    }
    if (!toggle.checked) return;
    if (event.repeat && !"jk".includes(event.key)) return; // only moving between rows repeats
    runShortcut(event, inbox, actions);
  });
}
