// The inbox, and a request's own page: keeping them current, and choosing which request is shown.

import { listenForKeys } from "./keys.js";
import { activate, parse, replace } from "./swap.js";

const KEPT_ROWS = 100;
const queue = document.getElementById("queue"); // in the inbox only
const ticked = document.getElementById("deny-many");
const pane = () => document.getElementById("pane");
const rows = () => [...(queue?.children ?? [])];

let wanted = pane().dataset.request;
let chosen = rows().find((row) => row.dataset.request === wanted)?.id;
// After one's own decision, the next request comes up by itself. After someone else's, the page stays to say who.
let wantsNext = !wanted;
let work = Promise.resolve();

function inOrder(task) {
  work = work.then(task).catch(() => {}); // the connection's banner says when the server is away
}

async function fetchPart(url) {
  const response = await fetch(url, { redirect: "error" });
  return response.status === 200 ? parse(await response.text()) : null;
}

async function refreshPane() {
  const id = wanted;
  const version = pane().dataset.request === id ? pane().dataset.version : "";
  const fresh = id && (await fetchPart(`/approvals/${id}/pane/?version=${version}`));
  // While a decision is under way, its answer needs the form. That brings another refresh.
  if (!fresh || id !== wanted || pane().querySelector("form.htmx-request")) return;
  const isAnother = pane().dataset.request !== id;
  replace(pane(), fresh);
  if (isAnother && pane().getBoundingClientRect().top < 0) pane().scrollIntoView();
}

// A row keeps its place, and a new one goes at the end.
async function refreshQueue() {
  const query = new URLSearchParams(location.search);
  query.set("keep", [wanted, ...rows().map((row) => row.dataset.request)].slice(0, KEPT_ROWS).join());
  const fresh = await fetchPart(`/approvals/queue/?${query}`);
  if (!fresh) return;
  for (const row of rows()) if (!fresh.querySelector(`[id="${row.id}"]`)) retire(row);
  for (const row of [...fresh.children]) {
    const old = document.getElementById(row.id);
    const box = row.querySelector("input");
    if (box) box.checked = old?.querySelector("input")?.checked;
    old ? replace(old, row) : queue.append(row);
    if (!old) activate(row);
  }
  const from = Math.max(0, rows().findIndex((row) => row.id === chosen));
  const ahead = [...rows().slice(from), ...rows().slice(0, from)];
  const next = ["open", "others"].map((state) => ahead.find((row) => row.dataset.state === state)).find(Boolean);
  if (wantsNext && next) choose(next, { follow: queue.contains(document.activeElement) });
  markChosen();
}

function retire(row) {
  row.dataset.state = "closed";
  row.querySelector("input")?.replaceWith(document.createElement("span"));
}

function markChosen() {
  for (const row of rows()) row.querySelector("a").ariaCurrent = row.id === chosen ? "true" : null;
  if (ticked) ticked.hidden = !queue.querySelector(":checked");
}

function choose(row, { follow = true } = {}) {
  [chosen, wanted, wantsNext] = [row.id, row.dataset.request, row.dataset.state !== "open" && wantsNext];
  markChosen();
  if (follow) row.querySelector("a").focus();
  inOrder(refreshPane);
}

let isRefreshDue = false;
function refresh() {
  if (isRefreshDue) return;
  isRefreshDue = true;
  inOrder(async () => {
    isRefreshDue = false;
    if (queue) await refreshQueue();
    await refreshPane();
  });
}

function pick(row) {
  wantsNext = false;
  choose(row);
}

queue?.addEventListener("click", (event) => {
  if (!event.target.closest("a") || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  pick(event.target.closest("li"));
});
queue?.addEventListener("change", markChosen);
document.body.addEventListener("sandgate:changed", refresh);
document.body.addEventListener("htmx:beforeOnLoad", ({ detail }) => {
  if (detail.requestConfig.verb !== "post") return;
  const includesShown = detail.elt !== ticked || document.querySelector(`[id="${chosen}"] :checked`);
  wantsNext = detail.xhr.status < 300 && Boolean(includesShown);
  refresh();
});
markChosen();

listenForKeys({
  form: () => (pane().dataset.request === wanted ? pane().querySelector(".decide") : null),
  ticked: () => (ticked && !ticked.hidden ? ticked : null),
  move(step) {
    const row = rows()[rows().findIndex((each) => each.id === chosen) + step];
    if (row) pick(row);
  },
  tick: () => document.querySelector(`[id="${chosen}"] input`)?.click(),
});
