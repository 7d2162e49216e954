// Fetching parts of a page again, whenever the project may have changed.

import { parse } from "./swap.js";

// Not all that a page shows is announced: a new reviewer isn't, nor the bytes that a connection has sent.
const POLL_MILLISECONDS = 15000;
let lastTask = Promise.resolve();

// This error is not reported, because the connection's banner says when the server is away or the sign-in has lapsed.
class FetchFailed extends Error {}

// Runs the task after all earlier ones, so that an older answer never replaces a newer one.
export function runInOrder(task) {
  lastTask = lastTask.then(task).catch((error) => {
    if (!(error instanceof FetchFailed)) reportError(error);
  });
}

export async function fetchText(url) {
  try {
    const response = await fetch(url, { redirect: "error" });
    return { status: response.status, text: await response.text() };
  } catch {
    throw new FetchFailed();
  }
}

export async function fetchPart(url) {
  const { status, text } = await fetchText(url);
  return { status, part: status === 200 ? parse(text) : null };
}

// Runs the task whenever the project may have changed, and returns a function that asks for a refresh now.
// Refreshes that are asked for while one is waiting are merged with it.
export function keepCurrent(task) {
  let isDue = false;
  function refresh() {
    if (isDue) return;
    isDue = true;
    runInOrder(() => {
      isDue = false;
      return task();
    });
  }
  document.body.addEventListener("sandgate:changed", refresh);
  setInterval(() => {
    if (!document.hidden) refresh();
  }, POLL_MILLISECONDS);
  return refresh;
}
