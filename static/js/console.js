// Stop selected: its dialog names the runs that were ticked when it opened, and stops exactly those.

import { clearToasts, showToast } from "./toasts.js";

const MAX_NAMED_RUNS = 10;

function hiddenRunField(runId) {
  return Object.assign(document.createElement("input"), { type: "hidden", name: "run", value: runId });
}

function takeSelection(click) {
  const button = click.target.closest("#stop-selection");
  if (!button) return;
  const ticks = [...document.querySelectorAll("#live input:checked")];
  clearToasts();
  if (!ticks.length) {
    click.stopPropagation();
    showToast("warning", "Tick the runs to stop first.");
    return;
  }
  const titles = ticks.slice(0, MAX_NAMED_RUNS).map((tick) => `“${tick.dataset.title}”`);
  if (ticks.length > MAX_NAMED_RUNS) titles.push(`${ticks.length - MAX_NAMED_RUNS} more`);
  button.dataset.title = ticks.length === 1 ? "Stop the selected run?" : `Stop the ${ticks.length} selected runs?`;
  button.dataset.detail = new Intl.ListFormat("en").format(titles);
  const fields = ticks.map((tick) => hiddenRunField(tick.value));
  document.getElementById("selected-runs").replaceChildren(...fields);
}

document.addEventListener("click", takeSelection, { capture: true }); // before page.js opens the dialog
