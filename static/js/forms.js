// Sends every plain POST form by script, so that the page and all that is typed in it stay until the form succeeds.

import { forgetId, headersFor, parsePage, showRefusal, takeNewToken } from "./submission.js";
import { showTimes } from "./times.js";
import { clearToasts, keepToastsOff, showToast } from "./toasts.js";
import { carryInput, hasUnsentInput } from "./typed.js";

const UPLOAD_LIMITS = { uploads: 10, archive: 50 };
const NO_REPLY = { status: 0, text: "", header: () => null };

async function ask(address, options) {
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
  const send = () => ask(address, { method: "POST", body, headers: headersFor(address) });
  const reply = await send();
  return takeNewToken(reply) ? send() : reply;
}

// Returns the function that undoes it. A disabled button would lose the focus, so it is only marked.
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
  const news = main.querySelector("[aria-invalid=true]") ?? main.querySelector("[role=alert], [role=status]:not(.messages)");
  for (let fold = news?.closest("details"); fold; fold = fold.parentElement.closest("details")) fold.open = true;
  const focused = news ?? main;
  if (!focused.matches("input, select, textarea")) focused.tabIndex = -1;
  focused.focus({ preventScroll: true });
  if (news) (news.closest(".field") ?? news).scrollIntoView({ block: news.offsetHeight > innerHeight / 2 ? "start" : "center" });
  else scrollTo(0, 0);
}

// Returns whether the browser is leaving this page.
async function goTo(destination, form) {
  const isSamePage = destination.pathname === location.pathname;
  if (isSamePage && hasUnsentInput({ except: form })) {
    const reply = await ask(destination);
    if (reply.status === 200) {
      history.replaceState(null, "", destination);
      replaceMain(parsePage(reply.text), { except: form }).querySelector(".secret")?.scrollIntoView();
      return false;
    }
  }
  if (isSamePage && destination.search === location.search) location.reload(); // which keeps the scroll position
  else location.assign(destination);
  return true;
}

async function submit(form, button) {
  // Not `form.action`, which is the button if one is named "action".
  const address = new URL(button?.getAttribute("formaction") ?? form.getAttribute("action") ?? "", location).href;
  const body = fieldsOf(form, button);
  const endBusy = showBusy(form, button);
  clearToasts();
  const reply = await post(address, body);
  const destination = reply.header("Sandgate-Location");
  const page = parsePage(reply.text);
  if (destination) {
    if (await goTo(new URL(destination, location), form)) return addEventListener("pageshow", endBusy, { once: true });
    forgetId(address);
  } else if ([200, 400].includes(reply.status) && page.querySelector("main") && !page.querySelector("[data-refusal]")) {
    showPage(page, address);
  } else {
    showRefusal(reply);
  }
  endBusy();
}

function isOverUploadLimit(form) {
  for (const [name, mebibytes] of Object.entries(UPLOAD_LIMITS)) {
    const bytes = [...(form.elements[name]?.files ?? [])].reduce((sum, file) => sum + file.size, 0);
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
  keepToastsOff(event.submitter ?? form);
  if (!form.ariaBusy && !isOverUploadLimit(form)) submit(form, event.submitter);
});

// The second click of a double-click could land on the button that has replaced the first, such as Resume after Pause.
function dropSecondClick(event) {
  const button = event.target.closest("button");
  if (event.detail > 1 && (button?.matches("[hx-post]") || (button?.form && button.type === "submit"))) {
    event.preventDefault();
    event.stopImmediatePropagation();
  }
}
document.addEventListener("click", dropSecondClick, { capture: true });
