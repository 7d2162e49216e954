// Browser notifications. They say how many requests wait, and nothing of any run.

export function notify(count) {
  if (globalThis.Notification?.permission !== "granted" || (document.hasFocus() && !document.hidden)) return;
  const body = count === 1 ? "A request waits for you." : `${count} requests wait for you.`;
  try {
    new Notification("Sandgate", { body, tag: "sandgate-requests", renotify: true }).onclick = () => {
      focus();
      if (location.pathname !== "/approvals/") location.assign("/approvals/");
    };
  } catch {
    // Some phones show notifications only for installed apps.
  }
}

const button = document.getElementById("notify");
if (button && globalThis.Notification?.permission === "default") {
  button.hidden = false;
  button.addEventListener("click", async () => (button.hidden = (await Notification.requestPermission()) !== "default"));
}
