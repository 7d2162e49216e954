// The inbox, and a request's own page: keeping them current, and choosing which request is shown.

import { holdAll } from "./holds.js";
import { listenForKeys } from "./keys.js";
import { showNote } from "./note.js";
import { queue, refreshQueue, rows, tickedBoxes, tickedForm, untick } from "./queue.js";
import { fetchPart, inOrder, keepCurrent } from "./refresh.js";
import { activate, parse, placeReason, replace } from "./swap.js";

const pane = () => document.getElementById("pane");
const reasonField = () => pane().querySelector(".verdict textarea");
const reasons = new Map(); // the fields of requests that the person has moved away from, by id

let wanted = pane().dataset.request;
let chosen = rows().find((row) => row.dataset.request === wanted)?.id;
// After one's own decision, the next request comes up by itself. After someone else's, the page stays to say who.
let wantsNext = !wanted;

function gonePane(id) {
  const gone = parse(document.getElementById("gone-pane").innerHTML);
  Object.assign(gone.dataset, { request: id, version: "gone" });
  return gone;
}

function showAnother(fresh) {
  if (reasonField()?.value) reasons.set(pane().dataset.request, reasonField());
  const field = reasons.get(fresh.dataset.request);
  reasons.delete(fresh.dataset.request);
  if (field) placeReason(field, fresh);
  pane().replaceWith(fresh);
  activate(fresh);
  if (fresh.getBoundingClientRect().top < 0) fresh.scrollIntoView();
}

async function refreshPane() {
  const id = wanted;
  if (!id) return;
  const version = pane().dataset.request === id ? pane().dataset.version : "";
  const { status, part } = await fetchPart(`/approvals/${id}/pane/?version=${version}`);
  const isGone = status === 404 && version !== "gone";
  const fresh = isGone ? gonePane(id) : part;
  // While a decision is under way, its answer needs the form. That brings another refresh.
  if (!fresh || id !== wanted || pane().querySelector("form.htmx-request")) return;
  if (pane().dataset.request === id) replace(pane(), fresh);
  else showAnother(fresh);
  if (isGone && !queue) document.title = "Request · Sandgate"; // it had the run's title
}

function chooseNextIfWanted() {
  if (!wantsNext || reasonField() === document.activeElement) return;
  const from = Math.max(0, rows().findIndex((row) => row.id === chosen));
  const ahead = [...rows().slice(from), ...rows().slice(0, from)];
  const next = ["open", "others"].map((state) => ahead.find((row) => row.dataset.state === state)).find(Boolean);
  if (!next) return;
  wantsNext = next.dataset.state !== "open";
  choose(next, { follow: queue.contains(document.activeElement) });
}

function markChosen() {
  for (const row of rows()) row.querySelector("a").ariaCurrent = row.id === chosen ? "true" : null;
}

function choose(row, { follow }) {
  chosen = row.id;
  wanted = row.dataset.request;
  markChosen();
  if (follow) row.querySelector("a").focus();
  inOrder(refreshPane);
}

function pick(row) {
  wantsNext = false;
  choose(row, { follow: true });
}

const refresh = keepCurrent(async () => {
  if (queue) {
    await refreshQueue(wanted);
    chooseNextIfWanted();
    markChosen();
  }
  await refreshPane();
});

// The next request takes the place of the decided one, which would leave no sign of what was done.
function confirmationOf(form, decision) {
  if (decision !== "approve") return "Your denial is recorded.";
  const reach = form.elements.scope?.selectedOptions[0].text.toLowerCase();
  return reach ? `Your approval is recorded. You chose: ${reach}.` : "Your approval is recorded.";
}

function afterDecision(xhr, id) {
  // An approval that reaches less far than someone chose stays in view, to say so.
  if (id === wanted) wantsNext = xhr.status >= 200 && xhr.status < 300 && !xhr.responseText.includes(" data-narrowed>");
}

function afterDenyingTicked(xhr, boxes) {
  const hasSucceeded = xhr.status === 204;
  if (!hasSucceeded && xhr.status !== 409) return; // nothing was tried, so the ticks stay
  if (hasSucceeded) tickedForm.elements.reason.value = "";
  wantsNext = hasSucceeded && boxes.some((box) => box.value.split(" ").includes(wanted));
  untick(boxes);
  holdAll(); // `d` now means the request that is shown, so a doubled press must not reach it
}

document.body.addEventListener("htmx:beforeSend", ({ detail: { elt, xhr, requestConfig } }) => {
  if (!elt.dataset.decides) return;
  const boxes = tickedBoxes();
  const confirmation = confirmationOf(elt, requestConfig.parameters.decision);
  xhr.addEventListener("loadend", () => {
    if (xhr.status >= 200 && xhr.status < 300) showNote(confirmation, "good");
    if (elt === tickedForm) afterDenyingTicked(xhr, boxes);
    else afterDecision(xhr, elt.dataset.decides);
    refresh();
  });
});

queue?.addEventListener("click", (event) => {
  if (!event.target.closest("a") || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  pick(event.target.closest("li"));
});
markChosen();

listenForKeys({
  form: () => (pane().dataset.request === wanted ? pane().querySelector(".decide") : null),
  ticked: () => (tickedBoxes().length ? tickedForm : null),
  move(step) {
    const row = rows()[rows().findIndex((each) => each.id === chosen) + step];
    if (row) pick(row);
  },
  tick: () => document.getElementById(chosen)?.querySelector("input")?.click(),
});
