// Locks a decision's form for a moment after it appears, changes or moves. A key or a click in that moment was begun
// before the person could see the change, so it was meant for something else.
//
// Such a form has `data-decides`, which names it across renderings, and `data-version`.

import { clearNote, showNote } from "./decision_note.js";

const LOCK_MILLISECONDS = 700;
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

function showLocks() {
  const now = performance.now();
  let untilNextUnlock = Infinity;
  for (const form of forms()) {
    const state = states.get(form.dataset.decides);
    const timeLeft = state ? Math.max(state.changedAt, state.movedAt) + LOCK_MILLISECONDS - now : 0;
    const isLocked = timeLeft > 0;
    for (const button of form.querySelectorAll("button")) button.ariaDisabled = isLocked ? "true" : null;
    if (isLocked) untilNextUnlock = Math.min(untilNextUnlock, timeLeft);
  }
  clearTimeout(timer);
  if (untilNextUnlock < Infinity) timer = setTimeout(showLocks, untilNextUnlock);
}

// Compares each form with how it was. This notices whatever moves a form, so no other script has to report that.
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
  showLocks();
}

// The person's own scrolling is no surprise to them.
function followScrolling() {
  for (const form of forms()) {
    const state = states.get(form.dataset.decides);
    if (state) state.place = placeOf(form);
  }
}

export function lockAll() {
  noticeChanges();
  for (const state of states.values()) state.changedAt = performance.now();
  showLocks();
}

// The event's own time counts, since a busy page handles it late. A refused press starts the lock again, so that
// pressing on and on never gets through.
export function mayDecide(form, event) {
  if (!states.has(form.dataset.decides)) noticeChanges();
  const state = states.get(form.dataset.decides);
  const isPointer = event.type === "click" && event.detail > 0;
  const lockedSince = isPointer ? Math.max(state.changedAt, state.movedAt) : state.changedAt;
  if (event.timeStamp >= lockedSince + LOCK_MILLISECONDS) {
    clearNote();
    return true;
  }
  state.changedAt = performance.now();
  showLocks();
  showNote("That did nothing, because the page had just changed. Look again, then decide.");
  return false;
}

function refuseLockedClick(event) {
  const form = event.target.closest("[data-decides] button")?.form;
  if (form && !mayDecide(form, event)) {
    event.preventDefault();
    event.stopImmediatePropagation();
  }
}

function refuseRepeatedEnter(event) {
  if (event.repeat && event.key === "Enter" && event.target.matches("[data-decides] :is(button, input)")) {
    event.preventDefault();
  }
}

document.addEventListener("click", refuseLockedClick, { capture: true });
document.addEventListener("keydown", refuseRepeatedEnter, { capture: true });
document.addEventListener("scroll", followScrolling, { capture: true, passive: true });
document.addEventListener("visibilitychange", lockAll); // what changed in a hidden tab is new to the person now
new MutationObserver(noticeChanges).observe(document.body, { childList: true, subtree: true });
new ResizeObserver(noticeChanges).observe(document.body);
noticeChanges();
