// Sends every plain POST form by script, so that the page and all that is typed in it stay until the form succeeds.

import { forgetId, headersFor, parsePage, showRefusal, takeNewToken } from "./submission.js";
import { showTimes } from "./times.js";
import { clearToasts, keepToastsAwayFrom, showToast } from "./toasts.js";
import { carryInput, hasUnsentInput } from "./unsent_input.js";

const UPLOAD_LIMITS_IN_MIB = { uploads: 10, archive: 50, file: 50 };
const NO_REPLY = { status: 0, text: "", header: () => null };

async function fetchReply(address, options) {
  try {
    const response = await fetch(address, options);
    return { status: response.status, text: await response.text(), header: (name) => response.headers.get(name) };
  } catch {
    return NO_REPLY;
  }
}

function fieldsOf(form, button) {
  const fields = new FormData(form, button);
  fields.delete("csrfmiddlewaretoken"); // it goes in a header, which can be renewed
  return form.getAttribute("enctype") === "multipart/form-data" ? fields : new URLSearchParams(fields);
}

async function post(address, body) {
  const send = () => fetchReply(address, { method: "POST", body, headers: headersFor(address) });
  const reply = await send();
  return takeNewToken(reply) ? send() : reply;
}

// Marks the form as busy, and returns the function that undoes that. The button is not disabled, which would blur it.
function showBusy(form, button) {
  const label = [...(button?.childNodes ?? [])];
  form.ariaBusy = "true";
  document.body.dataset.leaving = "yes";
  if (form.dataset.busy && button && !button.name) button.textContent = form.dataset.busy;
  return () => {
    form.ariaBusy = null;
    delete document.body.dataset.leaving;
    button?.replaceChildren(...label);
  };
}

function replaceMain(page, options) {
  const main = document.querySelector("main");
  const fresh = document.adoptNode(page.querySelector("main"));
  const { scrollY } = window;
  carryInput(main, fresh, options);
  main.replaceWith(fresh);
  document.title = page.title;
  htmx.process(fresh);
  showTimes(fresh);
  scrollTo(0, scrollY);
  fresh.dispatchEvent(new Event("sandgate:replaced", { bubbles: true }));
  return fresh;
}

// The page is the form again with its errors, a question before the work is done, or a report.
function showPage(page, address) {
  const main = replaceMain(page);
  if (new URL(address).pathname !== location.pathname) {
    for (const form of main.querySelectorAll("form:not([action])")) form.setAttribute("action", address);
    history.pushState(null, ""); // so that Back returns to the page that the form was on
    addEventListener("popstate", () => location.reload());
  }
  focusOutcome(main);
}

function openFoldsAround(element) {
  let fold = element.closest("details");
  while (fold) {
    fold.open = true;
    fold = fold.parentElement.closest("details");
  }
}

// Brings the first invalid field, or else the first message, into view. Without either, it goes to the page's top.
function focusOutcome(main) {
  const invalidField = main.querySelector("[aria-invalid=true]");
  const outcome = invalidField ?? main.querySelector("[role=alert], [role=status]:not(.messages)");
  if (outcome) openFoldsAround(outcome);
  const focused = outcome ?? main;
  if (!focused.matches("input, select, textarea")) focused.tabIndex = -1;
  focused.focus({ preventScroll: true });
  if (!outcome) {
    scrollTo(0, 0);
    return;
  }
  const isTall = outcome.offsetHeight > innerHeight / 2;
  const shown = outcome.closest(".field") ?? outcome;
  shown.scrollIntoView({ block: isTall ? "start" : "center" });
}

// Returns whether the browser is leaving this page.
async function goTo(destination, form) {
  const isSamePage = destination.pathname === location.pathname;
  if (isSamePage && hasUnsentInput({ except: form })) {
    const reply = await fetchReply(destination);
    if (reply.status === 200) {
      history.replaceState(null, "", destination);
      const main = replaceMain(parsePage(reply.text), { except: form });
      main.querySelector(".secret")?.scrollIntoView();
      return false;
    }
  }
  if (isSamePage && destination.search === location.search) location.reload(); // which keeps the scroll position
  else location.assign(destination);
  return true;
}

async function submit(form, button) {
  // This avoids `form.action`, which is the button if one is named "action".
  const action = button?.getAttribute("formaction") ?? form.getAttribute("action") ?? "";
  const address = new URL(action, location).href;
  const body = fieldsOf(form, button);
  const endBusy = showBusy(form, button);
  clearToasts();
  const reply = await post(address, body);
  const destination = reply.header("Sandgate-Location");
  const page = parsePage(reply.text);
  const isPageToShow =
    [200, 400].includes(reply.status) && page.querySelector("main") && !page.querySelector("[data-refusal]");
  if (destination) {
    const isLeaving = await goTo(new URL(destination, location), form);
    if (isLeaving) {
      addEventListener("pageshow", endBusy, { once: true }); // in case Back brings this page out of the cache
      return;
    }
    forgetId(address);
  } else if (isPageToShow) {
    showPage(page, address);
  } else {
    showRefusal(reply);
  }
  endBusy();
}

// Returns whether the form's files are over a limit, and says so if they are.
function refuseLargeUploads(form) {
  for (const [name, mebibytes] of Object.entries(UPLOAD_LIMITS_IN_MIB)) {
    const files = [...(form.elements[name]?.files ?? [])];
    const bytes = files.reduce((sum, file) => sum + file.size, 0);
    if (bytes > mebibytes * 2 ** 20) {
      clearToasts();
      showToast("error", `These files are over the limit of ${mebibytes} MiB in all.`);
      return true;
    }
  }
  return false;
}

document.addEventListener("submit", (event) => {
  const form = event.target;
  if (event.defaultPrevented || form.getAttribute("method") !== "post") return;
  event.preventDefault();
  keepToastsAwayFrom(event.submitter ?? form);
  if (!form.ariaBusy && !refuseLargeUploads(form)) submit(form, event.submitter);
});

// The second click of a double-click could land on the button that has replaced the first, such as Resume after Pause.
function dropSecondClick(event) {
  const button = event.target.closest("button");
  if (!button || event.detail <= 1) return;
  const submitsForm = button.form && button.type === "submit";
  if (submitsForm || button.matches("[hx-post]")) {
    event.preventDefault();
    event.stopImmediatePropagation();
  }
}
document.addEventListener("click", dropSecondClick, { capture: true });
