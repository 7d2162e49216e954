// Keeps the list of decided requests current.

import { fetchText, keepCurrent } from "./refresh.js";
import { replace } from "./swap.js";

let shownHtml;

keepCurrent(async () => {
  const { status, text } = await fetchText(location.href);
  if (status !== 200) return;
  const fresh = new DOMParser().parseFromString(text, "text/html").getElementById("decided");
  if (fresh.innerHTML === shownHtml) return; // replacing it would clear what the person has selected
  shownHtml = fresh.innerHTML;
  replace(document.getElementById("decided"), fresh);
});
