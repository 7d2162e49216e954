// Keeps the banner of Stop everything current, on every open page.

import { rememberLayout } from "./live_lists.js";
import { parse, replace } from "./swap.js";

const EMPTY = '<div id="stop-banner" hidden></div>';
let shownHtml = null;

function isShowing(banner, html) {
  if (html === EMPTY) return banner.hidden;
  return html === shownHtml && !banner.hidden;
}

export function showStopBanner(html = EMPTY) {
  const banner = document.getElementById("stop-banner");
  if (isShowing(banner, html)) return;
  shownHtml = html;
  const fresh = parse(html);
  if (fresh.hidden !== banner.hidden) {
    document.getElementById("announcer").textContent = fresh.hidden ? "The stop is lifted." : "Everything is stopped.";
  }
  rememberLayout();
  replace(banner, fresh);
}
