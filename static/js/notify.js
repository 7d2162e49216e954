// Browser notifications. They say how many requests or alerts wait, and nothing of any run.

export function notify(body, path) {
  if (globalThis.Notification?.permission !== "granted" || (document.hasFocus() && !document.hidden)) return;
  try {
    new Notification("Sandgate", { body, tag: `sandgate${path}`, renotify: true }).onclick = () => {
      focus();
      if (location.pathname !== path) location.assign(path);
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
