// Deciding by keyboard.

import { mayDecide } from "./holds.js";
import { clearNote, showNote } from "./note.js";

const OFF = "sandgate-keys-off";
const FIELDS = "textarea, select, input:not([type=checkbox])";

// Whether the person is writing words, in a field or not. Only they can end that: a field that vanishes doesn't.
let isWriting = false;

function stopWriting() {
  isWriting = false;
  clearNote();
}

function actionsOn(desk) {
  function submit(form, decision, event) {
    // htmx sends a button's value only if it was clicked.
    if (form && mayDecide(form, event)) form.querySelector(`button[value=${decision}]`).click();
  }

  function approve(event) {
    const form = desk.form();
    const risks = [...(form?.closest(".request").querySelectorAll(".risks li") ?? [])].map((mark) => mark.textContent);
    if (!risks.length) return submit(form, "approve", event);
    if (!mayDecide(form, event)) return;
    const warning = form.querySelector(".confirm");
    warning.textContent = `${risks.join(", ")}. Press y to approve it, or n not to.`;
    warning.hidden = false;
    warning.scrollIntoView({ block: "nearest" });
  }

  function switchScope(event) {
    const scope = desk.form()?.elements.scope;
    if (!scope || !mayDecide(scope.form, event)) return;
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
      d: (event) => submit(desk.ticked() ?? desk.form(), "deny", event),
      r: writeReason,
      s: switchScope,
      "?": () => document.getElementById("keys").showModal(),
    },
    confirming: { y: (event) => submit(desk.form(), "approve", event), n: () => {} },
  };
}

export function listenForKeys(desk) {
  const toggle = document.getElementById("use-keys");
  toggle.checked = !localStorage[OFF];
  toggle.addEventListener("change", () => (localStorage[OFF] = toggle.checked ? "" : "yes"));
  const { usual, confirming } = actionsOn(desk);

  document.addEventListener("pointerdown", (event) => {
    stopWriting();
    isWriting = event.target.matches(FIELDS);
  });
  document.addEventListener("focusin", (event) => (isWriting ||= event.target.matches(FIELDS)));

  document.addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey || document.querySelector("dialog[open]")) return;
    if (event.key === "Escape" || event.key === "Tab") stopWriting();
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
