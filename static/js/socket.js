// A WebSocket that reconnects by itself, and says so while it is down.

const ACCESS_ENDED = 4403;
const down = new Set();

function showConnection(text) {
  const banner = document.getElementById("connection");
  banner.textContent = text;
  banner.hidden = !text;
}

// A refused handshake looks like any other failure, so ask whether this page is still ours to see.
async function accessHasEnded() {
  try {
    const response = await fetch(location.href, { redirect: "manual" });
    return response.type === "opaqueredirect" || [403, 404].includes(response.status);
  } catch {
    return false;
  }
}

// `path` is a function, so that each attempt can resume from where the last one got to.
export function keepOpen(path, onMessage, failures = 0) {
  const socket = new WebSocket(location.origin.replace(/^http/, "ws") + path());
  socket.onopen = () => {
    failures = 0;
    down.delete(path);
    if (!down.size) showConnection("");
  };
  socket.onmessage = (event) => onMessage(JSON.parse(event.data));
  socket.onclose = async (event) => {
    if (event.code === ACCESS_ENDED || (failures && (await accessHasEnded()))) {
      // A reload would cancel a navigation that is under way, such as the one that deletes this run.
      if (!document.body.dataset.leaving) location.reload();
      return;
    }
    down.add(path);
    if (failures) showConnection("Disconnected. Reconnecting; this page will catch up by itself.");
    setTimeout(() => keepOpen(path, onMessage, failures + 1), Math.min(250 * 2 ** failures, 5000));
  };
}
