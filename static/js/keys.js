// Deciding by keyboard.

import { mayDecide } from "./holds.js";
import { actWhenQuiet, cancelWaitingKeys, waitingKey } from "./lone_keys.js";
import { clearNote, showNote } from "./note.js";

const OFF = "sandgate-keys-off";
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

function actionsOn(desk) {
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
    const form = desk.form();
    if (!form) return;
    const cautions = cautionsOf(form.closest(".request"));
    if (!cautions.length) return submit(desk.form, "approve", event);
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
    const form = desk.ticked() ?? desk.form();
    if (form) form.elements.reason.focus();
    else showNote("There is no open request to give a reason for. Press Esc to use the keys again.");
  }

  return {
    usual: {
      j: () => desk.move(1),
      k: () => desk.move(-1),
      x: desk.tick,
      a: approve,
      d: (event) => submit(() => desk.ticked() ?? desk.form(), "deny", event),
      r: writeReason,
      s: (event) => onFormWhenQuiet(desk.form, event, switchScope),
      "?": () => document.getElementById("keys").showModal(),
    },
    confirming: { y: (event) => submit(desk.form, "approve", event), n: () => {} },
  };
}

export function listenForKeys(desk) {
  const toggle = document.getElementById("use-keys");
  toggle.checked = !localStorage[OFF];
  toggle.addEventListener("change", () => (localStorage[OFF] = toggle.checked ? "" : "yes"));
  const { usual, confirming } = actionsOn(desk);

  document.addEventListener("pointerdown", (event) => {
    stopWriting();
    cancelWaitingKeys();
    isWriting = event.target.matches(FIELDS);
  });
  document.addEventListener("focusin", (event) => (isWriting ||= event.target.matches(FIELDS)));

  document.addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey || document.querySelector("dialog[open]")) return;
    if (event.key === "Escape" || event.key === "Tab") stopWriting();
    if (waitingKey() && !(waitingKey() === "s" && AFTER_SCOPE.includes(event.key))) {
      if (event.key === waitingKey()) return event.preventDefault(); // a doubled key decides once
      cancelWaitingKeys();
      isWriting ||= event.key.length === 1;
    }
    if (event.target.matches(FIELDS)) {
      if (event.key === "Escape") event.target.blur();
      return;
    }
    if (!toggle.checked || (event.repeat && !"jk".includes(event.key))) return;
    const warning = desk.form()?.querySelector(".confirm:not([hidden])");
    if (warning) warning.hidden = true;
    if (event.key.length > 1) return; // Enter, an arrow and the like
    if (event.key === " " && !isWriting && !warning) return; // it scrolls, or presses the focused control
    const isShortcut = event.key in usual || (warning && event.key in confirming);
    if (!isShortcut) isWriting = true;
    event.preventDefault();
    if (isWriting) showNote("You are typing outside a field, so the keys do nothing. Press Esc to use them.");
    else (warning ? confirming : usual)[event.key]?.(event);
  });
}
