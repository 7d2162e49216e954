// Browser notifications. They say how many requests or alerts wait, and nothing of any run.

export function notify(body, path) {
  const isLookingAtPage = document.hasFocus() && !document.hidden;
  if (globalThis.Notification?.permission !== "granted" || isLookingAtPage) return;
  try {
    const notification = new Notification("Sandgate", { body, tag: `sandgate${path}`, renotify: true });
    notification.onclick = () => {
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
  button.addEventListener("click", async () => {
    const permission = await Notification.requestPermission();
    button.hidden = permission !== "default";
  });
}
