// Holds a decision's form for a moment after it appears, changes or moves. A key or a click in that moment was begun
// before the person could see the change, so it was meant for something else.
//
// Such a form has `data-decides`, which names it across renderings, and `data-version`.

import { clearNote, showNote } from "./note.js";

const HOLD_MILLISECONDS = 700;
const MOVED_PIXELS = 4;
const states = new Map(); // by name: { version, place, changedAt, movedAt }
let timer;

function forms() {
  return [...document.querySelectorAll("[data-decides]:not([hidden])")];
}

function placeOf(form) {
  return form.querySelector("button").getBoundingClientRect();
}

function hasMoved(before, now) {
  return Math.hypot(now.x - before.x, now.y - before.y) > MOVED_PIXELS;
}

function showHolds() {
  const now = performance.now();
  let next = Infinity;
  for (const form of forms()) {
    const state = states.get(form.dataset.decides);
    const left = state ? Math.max(state.changedAt, state.movedAt) + HOLD_MILLISECONDS - now : 0;
    for (const button of form.querySelectorAll("button")) button.ariaDisabled = left > 0 ? "true" : null;
    if (left > 0) next = Math.min(next, left);
  }
  clearTimeout(timer);
  if (next < Infinity) timer = setTimeout(showHolds, next);
}

// It looks at the page itself, so that it notices whatever moves a form, and no updater has to tell it.
function noticeChanges() {
  const now = performance.now();
  const before = new Map(states);
  states.clear();
  for (const form of forms()) {
    const { decides, version } = form.dataset;
    const old = before.get(decides);
    const place = placeOf(form);
    // A form without a version, the one for ticked rows, appears only by the person's own act.
    const state = { changedAt: -Infinity, movedAt: -Infinity, ...old, version, place };
    if (version !== old?.version) state.changedAt = now;
    if (old && hasMoved(old.place, place)) state.movedAt = now;
    states.set(decides, state);
  }
  showHolds();
}

// The person's own scrolling is no surprise to them.
function followScrolling() {
  for (const form of forms()) {
    const state = states.get(form.dataset.decides);
    if (state) state.place = placeOf(form);
  }
}

export function holdAll() {
  noticeChanges();
  for (const state of states.values()) state.changedAt = performance.now();
  showHolds();
}

// The event's own time counts, since a busy page handles it late. A refused press starts the hold again, so that
// pressing on and on never gets through.
export function mayDecide(form, event) {
  if (!states.has(form.dataset.decides)) noticeChanges();
  const state = states.get(form.dataset.decides);
  const isPointer = event.type === "click" && event.detail > 0;
  const heldSince = isPointer ? Math.max(state.changedAt, state.movedAt) : state.changedAt;
  if (event.timeStamp >= heldSince + HOLD_MILLISECONDS) {
    clearNote();
    return true;
  }
  state.changedAt = performance.now();
  showHolds();
  showNote("That did nothing, because the page had just changed. Look again, then decide.");
  return false;
}

function refuseHeldClick(event) {
  const form = event.target.closest("[data-decides] button")?.form;
  if (form && !mayDecide(form, event)) {
    event.preventDefault();
    event.stopImmediatePropagation();
  }
}

function refuseHeldDownKey(event) {
  if (event.repeat && event.key === "Enter" && event.target.matches("[data-decides] :is(button, input)")) {
    event.preventDefault();
  }
}

document.addEventListener("click", refuseHeldClick, { capture: true });
document.addEventListener("keydown", refuseHeldDownKey, { capture: true });
document.addEventListener("scroll", followScrolling, { capture: true, passive: true });
document.addEventListener("visibilitychange", holdAll); // what changed in a hidden tab is new to the person now
new MutationObserver(noticeChanges).observe(document.body, { childList: true, subtree: true });
new ResizeObserver(noticeChanges).observe(document.body);
noticeChanges();
