// A key that decides acts only if no other key follows at once, because it could be the first letter of a word.

import { showNote } from "./decision_note.js";

const QUIET_MILLISECONDS = 500;
const waiting = []; // { key, act }, in the order in which they were pressed
let timer;

export function waitingKey() {
  return waiting.at(-1)?.key;
}

export function actWhenQuiet(key, act) {
  waiting.push({ key, act });
  clearTimeout(timer);
  timer = setTimeout(actNow, QUIET_MILLISECONDS);
}

function actNow() {
  for (const { act } of waiting.splice(0)) act();
}

export function cancelWaitingKeys() {
  if (!waiting.length) return;
  showNote(`The key ${waitingKey()} did nothing, because something else followed it at once.`);
  waiting.length = 0;
}
