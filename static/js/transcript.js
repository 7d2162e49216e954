// Keeps a run's page current. The server sends whole steps, and each replaces its earlier self.

import { keepOpen } from "./socket.js";
import { activate, parse, replace } from "./swap.js";

const FOLLOW_WITHIN_PIXELS = 160;
const run = document.querySelector("[data-run]").dataset;
const transcript = document.getElementById("transcript"); // on that tab only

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
