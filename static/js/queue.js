// The inbox's rows and their ticks. A row keeps its place, a new one goes at the end, and no update changes a tick.

import { fetchPart } from "./refresh.js";
import { activate, replace } from "./swap.js";

const KEPT_ROWS = 100;
export const queue = document.getElementById("queue"); // in the inbox only
export const tickedForm = document.getElementById("deny-many");

export function rows() {
  return [...(queue?.children ?? [])];
}

export function tickedBoxes() {
  return [...(queue?.querySelectorAll("input:checked") ?? [])];
}

function idsIn(text) {
  return text.split(" ").filter(Boolean);
}

function describeTicks(tickedCount, laterCount) {
  const ticked = tickedCount === 1 ? "1 request is ticked." : `${tickedCount} requests are ticked.`;
  if (!laterCount) return ticked;
  const them = laterCount === 1 ? "it" : "them";
  return `${ticked} ${laterCount} more came after your tick. Tick the row again to include ${them}.`;
}

// A box's `value` is what its tick covers. `data-now` is what a new tick would cover.
function showTicks() {
  let tickedCount = 0;
  let laterCount = 0;
  for (const box of queue.querySelectorAll("input")) {
    box.dataset.now ??= box.value;
    if (box.checked) {
      const covered = idsIn(box.value);
      tickedCount += covered.length;
      laterCount += idsIn(box.dataset.now).filter((id) => !covered.includes(id)).length;
    } else {
      box.value = box.dataset.now;
    }
  }
  tickedForm.hidden = !tickedCount;
  const words = describeTicks(tickedCount, laterCount);
  const status = document.getElementById("ticked-count");
  if (status.textContent !== words) status.textContent = words;
}

export function untick(boxes) {
  for (const box of boxes) box.checked = false;
  showTicks();
}

// The box outlasts its requests. Otherwise a tick would vanish, or miss, and `d` would deny the request that is shown.
function updateRow(old, fresh) {
  const box = old.querySelector("input");
  const hadFocus = box === document.activeElement;
  if (box) {
    box.dataset.now = fresh.querySelector("input")?.value ?? box.dataset.now;
    box.ariaLabel = `Tick: ${fresh.querySelector(".queue-line > :first-child").textContent}`;
    fresh.firstElementChild.replaceWith(box);
  }
  replace(old, fresh);
  if (hadFocus) box.focus({ preventScroll: true });
}

// Returns a copy of the row with nothing of its request, since its run may have been erased.
function emptied(row) {
  const empty = row.cloneNode(true);
  empty.dataset.state = "closed";
  empty.querySelector("a").innerHTML = '<span class="queue-line muted"><span>No longer listed</span></span>';
  return empty;
}

const htmlByRowId = new Map(); // as last received, so that an unchanged row isn't replaced under the pointer

// Returns the requests that the server should list even once they are decided, the most important first.
function idsToKeep(shownId) {
  const unclosed = rows().filter((row) => row.dataset.state !== "closed");
  const closed = rows().filter((row) => row.dataset.state === "closed");
  const ids = [...unclosed, ...closed.reverse()].map((row) => row.dataset.request);
  return [shownId, ...ids].slice(0, KEPT_ROWS);
}

function emptyUnlistedRows(listed) {
  const listedIds = new Set(listed.map((row) => row.id));
  for (const row of rows()) {
    const isEmptied = htmlByRowId.get(row.id) === "";
    if (listedIds.has(row.id) || isEmptied) continue;
    updateRow(row, emptied(row));
    htmlByRowId.set(row.id, "");
  }
}

function showListedRows(listed) {
  const changed = listed.filter((row) => htmlByRowId.get(row.id) !== row.outerHTML);
  for (const row of changed) {
    htmlByRowId.set(row.id, row.outerHTML);
    const old = document.getElementById(row.id);
    if (old) {
      updateRow(old, row);
    } else {
      queue.append(row);
      activate(row);
    }
  }
}

export async function refreshQueue(shownId) {
  const query = new URLSearchParams(location.search);
  query.set("keep", idsToKeep(shownId).join());
  const { part } = await fetchPart(`/approvals/queue/?${query}`);
  if (!part) return;
  const listed = [...part.children];
  emptyUnlistedRows(listed);
  showListedRows(listed);
  showTicks();
}

if (queue) {
  queue.addEventListener("change", showTicks);
  showTicks();
}
