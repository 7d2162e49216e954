// Keeps a run's page current. The server sends whole steps, and each replaces its earlier self.

import { keepOpen } from "./socket.js";
import { showTimes } from "./times.js";

const FOLLOW_WITHIN_PIXELS = 160;
const run = document.querySelector("[data-run]").dataset;
const transcript = document.getElementById("transcript"); // on that tab only

function parse(html) {
  const template = document.createElement("template");
  template.innerHTML = html;
  return template.content.firstElementChild;
}

function activate(element) {
  htmx.process(element);
  showTimes(element);
}

// What the reader opened, typed or focused stays as it was.
function replace(old, fresh) {
  const folds = old.querySelectorAll("details");
  fresh.querySelectorAll("details").forEach((fold, index) => (fold.open ||= folds[index]?.open));
  const [typed, field] = [old, fresh].map((root) => root.querySelector("textarea"));
  if (typed && field) field.value = typed.value;
  const focused = old.contains(document.activeElement) && document.activeElement;
  old.replaceWith(fresh);
  if (focused) (focused === typed ? field : document.getElementById(focused.id))?.focus({ preventScroll: true });
  activate(fresh);
}

function place(step) {
  const old = document.getElementById(step.id);
  if (old) return replace(old, step);
  const position = Number(step.dataset.position);
  let previous = transcript.lastElementChild;
  while (previous && Number(previous.dataset.position) > position) previous = previous.previousElementSibling;
  // A step among those not loaded yet will come with "Show earlier steps".
  if (!previous && transcript.querySelector(".earlier")) return;
  previous ? previous.after(step) : transcript.prepend(step);
  activate(step);
}

function state() {
  return document.getElementById("run-header").dataset.state;
}

function update({ after, steps, regions }) {
  const distanceToEnd = () => transcript?.parentElement.getBoundingClientRect().bottom - innerHeight;
  const wasAtEnd = distanceToEnd() < FOLLOW_WITHIN_PIXELS;
  const before = state();
  if (transcript) steps.map(parse).forEach(place);
  for (const [id, html] of Object.entries(regions)) {
    const region = document.getElementById(id);
    if (region) replace(region, parse(html));
  }
  run.after = after;
  if (state() !== before) document.getElementById("announcer").textContent = `The run is ${state()}.`;
  if (wasAtEnd && distanceToEnd() > 0) scrollBy(0, distanceToEnd() + 24);
}

keepOpen(() => `/ws/runs/${run.run}/?after=${run.after}`, update);
