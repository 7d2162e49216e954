// Keeps a run's page current. The server sends whole steps, and each replaces its earlier rendering.

import "./decision_locks.js";
import { fetchPart, keepCurrent } from "./refresh.js";
import { keepOpen } from "./socket.js";
import { activate, parse, replace } from "./swap.js";

const FOLLOW_WITHIN_PIXELS = 160;
const run = document.querySelector("[data-run]").dataset;
const transcript = document.getElementById("transcript"); // on that tab only
const postponed = new Map(); // by id: steps whose decision is under way, since its answer needs the form

function showStep(step) {
  const old = document.getElementById(step.id);
  if (old?.querySelector(".decide.htmx-request")) {
    postponed.set(step.id, step);
    return;
  }
  postponed.delete(step.id);
  if (old) replace(old, step);
  else insertStep(step);
}

function insertStep(step) {
  const position = Number(step.dataset.position);
  let previous = transcript.lastElementChild;
  while (previous && Number(previous.dataset.position) > position) previous = previous.previousElementSibling;
  // A step among those not loaded yet will come with "Show earlier steps".
  if (!previous && transcript.querySelector(".earlier")) return;
  if (previous) previous.after(step);
  else transcript.prepend(step);
  activate(step);
}

function runState() {
  return document.getElementById("run-header").dataset.state;
}

// The page doesn't scroll away from buttons that the person may be aiming at.
function showsDecision() {
  const boxes = [...document.querySelectorAll(".decide")].map((form) => form.getBoundingClientRect());
  return boxes.some((box) => box.bottom > 0 && box.top < innerHeight);
}

// Returns how far the transcript's end is below the window's, in pixels.
function distanceToEnd() {
  return transcript.parentElement.getBoundingClientRect().bottom - innerHeight;
}

function update({ after, steps, regions }) {
  const followsEnd = transcript !== null && distanceToEnd() < FOLLOW_WITHIN_PIXELS && !showsDecision();
  const stateBefore = runState();
  if (transcript) steps.map(parse).forEach(showStep);
  for (const [id, html] of Object.entries(regions)) {
    const region = document.getElementById(id);
    if (region) replace(region, parse(html));
  }
  run.after = after;
  if (runState() !== stateBefore) document.getElementById("announcer").textContent = `The run is ${runState()}.`;
  if (followsEnd && distanceToEnd() > 0) scrollBy(0, distanceToEnd() + 24);
}

document.body.addEventListener("htmx:beforeSend", ({ detail }) => {
  detail.xhr.addEventListener("loadend", () => [...postponed.values()].forEach(showStep));
});

// Who can decide a request, and how many must, changes with the project and makes no event of the run.
keepCurrent(async () => {
  for (const card of document.querySelectorAll("#transcript .request")) {
    const { request, version } = card.dataset;
    const { part } = await fetchPart(`/approvals/${request}/pane/?part=request&version=${version}`);
    if (part && card.isConnected && !card.querySelector(".decide.htmx-request")) replace(card, part);
  }
});

keepOpen(() => `/ws/runs/${run.run}/?after=${run.after}`, update);
