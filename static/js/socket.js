// A WebSocket that reconnects by itself, and says so while it is down.

import { hasUnsentInput } from "./unsent_input.js";

const ACCESS_ENDED = 4403;
const FIRST_RETRY_MILLISECONDS = 250;
const LONGEST_RETRY_MILLISECONDS = 5000;
const disconnected = new Set(); // a page can have two sockets, which share one banner

function showConnection(...content) {
  const banner = document.getElementById("connection");
  banner.replaceChildren(...content);
  banner.hidden = !content.length;
}

function askToSignIn() {
  if (document.querySelector("#connection a")) return;
  const link = Object.assign(document.createElement("a"), { href: "/accounts/login/", target: "_blank" });
  link.textContent = "Sign in in a new tab";
  showConnection("Your sign-in has lapsed, so this page is out of date. What you typed is kept. ", link, ", then go on here.");
}

// A refused handshake looks like any other failure, so ask whether this page is still ours to see.
async function checkAccess() {
  try {
    const response = await fetch(location.href, { redirect: "manual" });
    if (response.type === "opaqueredirect") return "signed out";
    return [403, 404].includes(response.status) ? "refused" : "allowed";
  } catch {
    return "unknown";
  }
}

// `path` is a function, so that each attempt can resume from where the last one got to.
export function keepOpen(path, onMessage, failures = 0) {
  const socket = new WebSocket(location.origin.replace(/^http/, "ws") + path());
  socket.onopen = () => {
    failures = 0;
    disconnected.delete(path);
    if (!disconnected.size) showConnection();
  };
  socket.onmessage = (event) => onMessage(JSON.parse(event.data));
  socket.onclose = async (event) => {
    const hasEnded = event.code === ACCESS_ENDED;
    let access = "unknown";
    if (hasEnded || failures > 0) access = await checkAccess();
    const hasLostAccess = hasEnded || access === "signed out" || access === "refused";
    // A reload would lose what was typed. Signing in again in another tab also ends this socket's access.
    const mustKeepInput = access !== "refused" && hasUnsentInput();
    if (hasLostAccess && !mustKeepInput) {
      // A reload would cancel a navigation that is under way, such as the one that deletes this run.
      if (!document.body.dataset.leaving) location.reload();
      return;
    }
    disconnected.add(path);
    if (access === "signed out") askToSignIn();
    else if (failures) showConnection("Disconnected. Reconnecting; this page will catch up by itself.");
    const delay = Math.min(FIRST_RETRY_MILLISECONDS * 2 ** failures, LONGEST_RETRY_MILLISECONDS);
    setTimeout(() => keepOpen(path, onMessage, failures + 1), delay);
  };
}
