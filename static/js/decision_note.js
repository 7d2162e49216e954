// Says what a decision did, or why a key or a click did nothing.

const SHOWN_MILLISECONDS = 4000;
const note = Object.assign(document.createElement("p"), {
  id: "desk-note",
  className: "desk-note",
  role: "status",
});
let timer;
document.body.append(note);

export function showNote(text, tone = "attention") {
  note.className = `callout tone-${tone} desk-note`;
  if (note.textContent !== text) note.textContent = text;
  clearTimeout(timer);
  timer = setTimeout(clearNote, SHOWN_MILLISECONDS);
}

export function clearNote() {
  note.textContent = "";
}
