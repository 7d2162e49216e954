// The inbox, and a request's own page: keeping them current, and choosing which request is shown.
//
// The queue is the inbox's list of rows. The pane shows one request. A request's own page has only the pane.

import { lockAll } from "./decision_locks.js";
import { showNote } from "./decision_note.js";
import { queue, refreshQueue, rows, tickedBoxes, tickedForm, untick } from "./queue.js";
import { fetchPart, keepCurrent, runInOrder } from "./refresh.js";
import { listenForShortcuts } from "./shortcuts.js";
import { activate, parse, placeReason, replace } from "./swap.js";

const pane = () => document.getElementById("pane");
const reasonField = () => pane().querySelector(".verdict textarea");
const keptReasons = new Map(); // the reason fields of requests that the person has moved away from, by request id

let chosenRequestId = pane().dataset.request; // the pane shows this request, or is about to
let chosenRowId = rows().find((row) => row.dataset.request === chosenRequestId)?.id;
// After one's own decision, the next request comes up by itself. After someone else's, the page stays to say who.
let wantsNext = !chosenRequestId;

function gonePane(id) {
  const gone = parse(document.getElementById("gone-pane").innerHTML);
  gone.dataset.request = id;
  gone.dataset.version = "gone";
  return gone;
}

function showAnotherRequest(fresh) {
  if (reasonField()?.value) keptReasons.set(pane().dataset.request, reasonField());
  const field = keptReasons.get(fresh.dataset.request);
  keptReasons.delete(fresh.dataset.request);
  if (field) placeReason(field, fresh);
  pane().replaceWith(fresh);
  activate(fresh);
  if (fresh.getBoundingClientRect().top < 0) fresh.scrollIntoView();
}

async function refreshPane() {
  const id = chosenRequestId;
  if (!id) return;
  const version = pane().dataset.request === id ? pane().dataset.version : "";
  const { status, part } = await fetchPart(`/approvals/${id}/pane/?version=${version}`);
  const isGone = status === 404 && version !== "gone";
  const fresh = isGone ? gonePane(id) : part;
  if (!fresh || id !== chosenRequestId) return;
  // While a decision is under way, its answer needs the form. That answer brings another refresh.
  if (pane().querySelector("form.htmx-request")) return;
  if (pane().dataset.request === id) replace(pane(), fresh);
  else showAnotherRequest(fresh);
  if (isGone && !queue) document.title = "Request · Sandgate"; // it had the run's title
}

function chosenRowIndex() {
  return rows().findIndex((row) => row.id === chosenRowId);
}

// The next row is one that the person can decide ("open"), or else one that waits for others.
function chooseNextIfWanted() {
  if (!wantsNext || reasonField() === document.activeElement) return;
  const start = Math.max(0, chosenRowIndex());
  const ahead = [...rows().slice(start), ...rows().slice(0, start)];
  const firstWithState = (state) => ahead.find((row) => row.dataset.state === state);
  const next = firstWithState("open") ?? firstWithState("others");
  if (!next) return;
  wantsNext = next.dataset.state !== "open";
  choose(next, { moveFocus: queue.contains(document.activeElement) });
}

function markChosenRow() {
  for (const row of rows()) {
    row.querySelector("a").ariaCurrent = row.id === chosenRowId ? "true" : null;
  }
}

function choose(row, { moveFocus }) {
  chosenRowId = row.id;
  chosenRequestId = row.dataset.request;
  markChosenRow();
  if (moveFocus) row.querySelector("a").focus();
  runInOrder(refreshPane);
}

function chooseByHand(row) {
  wantsNext = false;
  choose(row, { moveFocus: true });
}

const refresh = keepCurrent(async () => {
  if (queue) {
    await refreshQueue(chosenRequestId);
    chooseNextIfWanted();
    markChosenRow();
  }
  await refreshPane();
});

// The next request takes the place of the decided one, which would leave no sign of what was done.
function confirmationOf(form, decision) {
  if (decision !== "approve") return "Your denial is recorded.";
  const reach = form.elements.scope?.selectedOptions[0].text.toLowerCase();
  return reach ? `Your approval is recorded. You chose: ${reach}.` : "Your approval is recorded.";
}

function isSuccess(xhr) {
  return xhr.status >= 200 && xhr.status < 300;
}

function afterDecision(xhr, id) {
  if (id !== chosenRequestId) return;
  // An approval that reaches less far than someone chose stays in view, to say so.
  const wasNarrowed = xhr.responseText.includes(" data-narrowed>");
  wantsNext = isSuccess(xhr) && !wasNarrowed;
}

function afterDenyingTicked(xhr, boxes) {
  const hasSucceeded = xhr.status === 204;
  if (!hasSucceeded && xhr.status !== 409) return; // nothing was tried, so the ticks stay
  if (hasSucceeded) tickedForm.elements.reason.value = "";
  const coversChosen = boxes.some((box) => box.value.split(" ").includes(chosenRequestId));
  wantsNext = hasSucceeded && coversChosen;
  untick(boxes);
  lockAll(); // `d` now means the request that is shown, so a doubled press must not reach it
}

document.body.addEventListener("htmx:beforeSend", ({ detail }) => {
  const { elt: form, xhr, requestConfig } = detail;
  if (!form.dataset.decides) return;
  const boxes = tickedBoxes();
  const confirmation = confirmationOf(form, requestConfig.parameters.decision);
  xhr.addEventListener("loadend", () => {
    if (isSuccess(xhr)) showNote(confirmation, "good");
    if (form === tickedForm) afterDenyingTicked(xhr, boxes);
    else afterDecision(xhr, form.dataset.decides);
    refresh();
  });
});

queue?.addEventListener("click", (event) => {
  const opensElsewhere = event.ctrlKey || event.metaKey || event.shiftKey;
  if (!event.target.closest("a") || opensElsewhere) return;
  event.preventDefault();
  chooseByHand(event.target.closest("li"));
});
markChosenRow();

listenForShortcuts({
  decisionForm() {
    return pane().dataset.request === chosenRequestId ? pane().querySelector(".decide") : null;
  },
  tickedForm() {
    return tickedBoxes().length ? tickedForm : null;
  },
  move(step) {
    const row = rows()[chosenRowIndex() + step];
    if (row) chooseByHand(row);
  },
  tick() {
    document.getElementById(chosenRowId)?.querySelector("input")?.click();
  },
});
