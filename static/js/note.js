// Says why a key or a click did nothing.

const SHOWN_MILLISECONDS = 4000;
const note = Object.assign(document.createElement("p"), {
  id: "desk-note",
  className: "callout tone-attention desk-note",
  role: "status",
});
let timer;
document.body.append(note);

export function showNote(text) {
  if (note.textContent !== text) note.textContent = text;
  clearTimeout(timer);
  timer = setTimeout(clearNote, SHOWN_MILLISECONDS);
}

export function clearNote() {
  note.textContent = "";
}
