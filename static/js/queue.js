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

// A box's `value` is what its tick covers. `data-now` is what a new tick would cover.
function showTicks() {
  let count = 0;
  let later = 0;
  for (const box of queue.querySelectorAll("input")) {
    box.dataset.now ??= box.value;
    if (box.checked) {
      const covered = idsIn(box.value);
      count += covered.length;
      later += idsIn(box.dataset.now).filter((id) => !covered.includes(id)).length;
    } else {
      box.value = box.dataset.now;
    }
  }
  tickedForm.hidden = !count;
  const since = later ? ` ${later} more came after your tick. Tick the row again to include ${later === 1 ? "it" : "them"}.` : "";
  const words = `${count} ${count === 1 ? "request is" : "requests are"} ticked.${since}`;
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

// Nothing of the request stays, since its run may have been erased.
function emptied(row) {
  const empty = row.cloneNode(true);
  empty.dataset.state = "closed";
  empty.querySelector("a").innerHTML = '<span class="queue-line muted"><span>No longer listed</span></span>';
  return empty;
}

const rendered = new Map(); // by a row's id, so that an unchanged row isn't replaced under the pointer

export async function refreshQueue(shownId) {
  const isClosed = (row) => row.dataset.state === "closed";
  const worthKeeping = [...rows().filter((row) => !isClosed(row)), ...rows().filter(isClosed).reverse()];
  const query = new URLSearchParams(location.search);
  query.set("keep", [shownId, ...worthKeeping.map((row) => row.dataset.request)].slice(0, KEPT_ROWS).join());
  const { part } = await fetchPart(`/approvals/queue/?${query}`);
  if (!part) return;
  const listed = [...part.children];
  const listedIds = new Set(listed.map((row) => row.id));
  for (const row of rows().filter((each) => !listedIds.has(each.id))) {
    if (rendered.get(row.id) !== "") updateRow(row, emptied(row));
    rendered.set(row.id, "");
  }
  for (const row of listed.filter((each) => rendered.get(each.id) !== each.outerHTML)) {
    rendered.set(row.id, row.outerHTML);
    const old = document.getElementById(row.id);
    if (old) {
      updateRow(old, row);
    } else {
      queue.append(row);
      activate(row);
    }
  }
  showTicks();
}

if (queue) {
  queue.addEventListener("change", showTicks);
  showTicks();
}
