// What every page does: the pending count, times, dialogs and small form behaviours.

import "./forms.js";
import "./htmx_forms.js";
import { notify } from "./browser_notifications.js";
import { keepOpen } from "./socket.js";
import { showStopBanner } from "./stop_banner.js";
import { showTimes } from "./times.js";

const TIMES_REFRESH_MILLISECONDS = 15000;

function showPending(count) {
  const badge = document.getElementById("pending-count");
  if (count > Number(badge.textContent)) {
    document.getElementById("announcer").textContent = `Requests waiting for you: ${count}`;
    notify(count === 1 ? "A request waits for you." : `${count} requests wait for you.`, "/approvals/");
  }
  badge.textContent = count;
  badge.hidden = !count;
  const title = document.title.replace(/^\(\d+\) /, "");
  document.title = count ? `(${count}) ${title}` : title;
}

function showAlerts(count) {
  const badge = document.getElementById("alert-count");
  if (!badge) return;
  if (count > Number(badge.textContent)) {
    document.getElementById("announcer").textContent = `Alerts for operators: ${count}`;
    notify(count === 1 ? "An alert needs an operator." : `${count} alerts need an operator.`, "/operations/");
  }
  badge.textContent = count;
  badge.hidden = !count;
}

function showChosenTemplate() {
  for (const summary of document.querySelectorAll("[data-shown-with]")) {
    summary.hidden = summary.dataset.shownWith !== summary.closest("form").elements.template.value;
  }
}

// New run suggests the model of the chosen project, unless the person has typed another.
function suggestModel({ target }) {
  if (!target.dataset.models) return;
  const models = JSON.parse(target.dataset.models);
  const field = target.form.elements.model;
  if (field.value === "" || field.value === field.dataset.suggested) {
    field.dataset.suggested = models[target.value];
    field.value = models[target.value];
  }
  for (const list of target.form.querySelectorAll(".model-choices")) list.hidden = list.dataset.project !== target.value;
  markChosenModel(target.form);
}

function chooseModel(button) {
  button.form.elements.model.value = button.dataset.model;
  markChosenModel(button.form);
}

function markChosenModel(form) {
  for (const button of form?.querySelectorAll("[data-model]") ?? []) {
    button.ariaPressed = button.dataset.model === form.elements.model.value;
  }
}

function fillInProvider({ target }) {
  const preset = target.dataset.presets && JSON.parse(target.dataset.presets)[target.value];
  if (!preset) return;
  const [baseUrl, api, advice] = preset;
  target.form.elements.base_url.value = baseUrl;
  target.form.elements.api.value = api;
  document.getElementById(`${target.id}_helptext`).textContent = advice;
}

// One dialog can serve many buttons, each of which says what it is about.
function openDialog(dialog, { target, title, detail }) {
  if (target) {
    dialog.querySelector("[name=target]").value = target;
    dialog.querySelector("h2").textContent = title;
    dialog.querySelector("[data-detail]").textContent = detail ?? "";
  }
  dialog.showModal();
}

async function copy(button) {
  const source = document.getElementById(button.dataset.copy);
  getSelection().selectAllChildren(source);
  if (navigator.clipboard) {
    await navigator.clipboard.writeText(source.textContent);
    button.textContent = "Copied";
  } else {
    button.textContent = "Selected";
  }
}

document.addEventListener("click", (event) => {
  for (const menu of document.querySelectorAll(".menu[open]")) menu.open = menu.contains(event.target);
  const button = event.target.closest("button");
  const data = button?.dataset ?? {}; // a button's data attributes say what it does
  if (data.confirm && !confirm(data.confirm)) event.preventDefault();
  if (data.dialog) openDialog(document.getElementById(data.dialog), data);
  if (data.copy) copy(button);
  if (data.model) chooseModel(button);
  if ("close" in data) button.closest("dialog").close();
  if ("dismiss" in data) button.parentElement.remove();
  if ("back" in data) history.back();
  if ("print" in data) print();
});

document.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) event.target.closest(".composer")?.requestSubmit();
  // In a form with two purposes, a field says which button is its own.
  if (event.key === "Enter" && event.target.dataset?.enter) {
    event.preventDefault();
    document.getElementById(event.target.dataset.enter).click();
  }
});

document.addEventListener("htmx:afterSwap", () => showTimes());
document.addEventListener("change", showChosenTemplate);
document.addEventListener("change", suggestModel);
document.addEventListener("change", fillInProvider);
document.addEventListener("input", ({ target }) => markChosenModel(target.form));
document.addEventListener("sandgate:replaced", showChosenTemplate);
showChosenTemplate();
showTimes();
setInterval(showTimes, TIMES_REFRESH_MILLISECONDS);

if (document.querySelector("[data-live]")) {
  keepOpen(() => "/ws/projects/", ({ pending, alerts, stop_banner }) => {
    showStopBanner(stop_banner);
    showAlerts(alerts);
    showPending(pending);
    document.body.dispatchEvent(new Event("sandgate:changed"));
  });
}
