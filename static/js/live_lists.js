// Lists that refresh themselves, marked `data-live-list`, whose rows are marked `data-row`.
// A refresh can slide another run under the pointer. So it waits while the pointer moves, and a click that comes too
// soon after it to have been aimed at what is there now does nothing.

import { showToast } from "./toasts.js";

const RESTING_MILLISECONDS = 400; // a pointer that has been still for this long is not on its way to something
const LONGEST_WAIT_MILLISECONDS = 2000;
const REACTION_MILLISECONDS = 1000;
const SAME_PLACE_PIXELS = 24;
const CONTROLS = "a, button, input";

let pointer = null; // where the mouse last moved to, and when
let waitingSince = null;
let isStale = false;
let layouts = []; // what was where, before each recent change

function isPointerMoving() {
  return pointer !== null && Date.now() - pointer.at < RESTING_MILLISECONDS;
}

function isRecent(layout) {
  return Date.now() - layout.at < REACTION_MILLISECONDS;
}

function nameOf(element) {
  return element.closest("[data-row]")?.dataset.row ?? (element.id || element.textContent);
}

// Call this just before a change that may move things on the page.
export function rememberLayout() {
  const elements = document.querySelectorAll(`main :is([data-row], ${CONTROLS})`);
  const places = [...elements].map((element) => ({ name: nameOf(element), box: element.getBoundingClientRect() }));
  layouts = layouts.filter(isRecent);
  layouts.push({ at: Date.now(), places, pointer, wasMoving: isPointerMoving() });
}

function wasAimedBefore(layout, click) {
  if (click.pointerType === "touch" || click.pointerType === "pen") return true;
  if (layout.pointer === null) return false;
  return layout.wasMoving || Math.hypot(click.x - layout.pointer.x, click.y - layout.pointer.y) < SAME_PLACE_PIXELS;
}

function hadAnotherThere(layout, { x, y }, control) {
  const there = layout.places.filter(({ box }) => box.left <= x && x <= box.right && box.top <= y && y <= box.bottom);
  return there.length > 0 && !there.some(({ name }) => name === nameOf(control));
}

function dropMisplacedClick(click) {
  const control = click.target.closest(CONTROLS);
  const isByKeyboard = click.detail === 0; // the focus stays with its own row
  if (isByKeyboard || !control?.closest("main") || control.closest("dialog, .messages")) return;
  const wasAimedAtAnother = (layout) => wasAimedBefore(layout, click) && hadAnotherThere(layout, click, control);
  if (layouts.filter(isRecent).some(wasAimedAtAnother)) {
    click.preventDefault();
    click.stopImmediatePropagation();
    showToast("warning", "The list moved just as you clicked, so nothing was done. Look, and click again.");
  }
}

// After the person has scrolled, what was where before says nothing about their aim.
function forgetLayouts() {
  layouts = [];
}

function markStale() {
  isStale = true;
}

function refreshIfStale() {
  if (isStale) refresh();
}

function refresh() {
  document.querySelector("[data-live-list]")?.dispatchEvent(new Event("sandgate:refresh"));
}

function isRefresh({ requestConfig }) {
  return requestConfig.elt.matches("[data-live-list]");
}

function waitForPointer({ detail }) {
  if (!isRefresh(detail) || !detail.shouldSwap) return;
  waitingSince ??= Date.now();
  if (isPointerMoving() && Date.now() - waitingSince < LONGEST_WAIT_MILLISECONDS) {
    detail.shouldSwap = false;
    setTimeout(refresh, RESTING_MILLISECONDS);
  } else {
    waitingSince = null;
    rememberLayout();
  }
}

document.addEventListener("pointermove", ({ x, y, pointerType }) => {
  if (pointerType === "mouse") pointer = { x, y, at: Date.now() };
});
addEventListener("wheel", forgetLayouts, { passive: true });
addEventListener("touchmove", forgetLayouts, { passive: true });
addEventListener("click", dropMisplacedClick, { capture: true });
document.addEventListener("htmx:beforeSwap", waitForPointer);

// htmx drops a change that is announced while a list is being replaced, which would leave the list behind for good.
document.addEventListener("sandgate:changed", markStale, { capture: true });
document.addEventListener("htmx:beforeRequest", ({ detail }) => {
  if (isRefresh(detail)) isStale = false;
});
// The timeout lets htmx finish the request that brought this refresh, or it would drop the next one.
document.addEventListener("htmx:afterSettle", () => setTimeout(refreshIfStale));
