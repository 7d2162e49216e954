// Ticks on a list that has several pages. apps/dashboard/ticks.py is the server's side.
//
// The form's hidden field `ids` carries the ticked ids of the other pages. Its data attributes list the ids that
// "Tick all" ticks (`all`), and those that only a person may tick (`others`). What a person changes is kept in the tab's
// storage, so that it outlasts paging, a hold, and coming back from a preview.

const words = (text) => (text ?? "").split(" ").filter(Boolean);

class Ticks {
  constructor(form) {
    this.form = form;
    this.field = form.elements.ids;
    this.all = words(this.field.dataset.all);
    this.known = new Set([...this.all, ...words(this.field.dataset.others)]);
    this.boxes = [...form.querySelectorAll("input[type=checkbox][name=id]")];
    this.atFirst = new Set("tickedAtFirst" in this.field.dataset ? this.all : []);
    this.ticked = new Set(this.atFirst);
    for (const [id, isTicked] of JSON.parse(sessionStorage.getItem(form.dataset.ticks) ?? "[]")) {
      if (this.known.has(id)) this.set(id, isTicked);
    }
    form.addEventListener("change", (event) => this.onChange(event.target));
    form.addEventListener("click", (event) => this.onClick(event.target.closest("[data-tick]")));
    this.show();
  }

  set(id, isTicked) {
    if (isTicked) this.ticked.add(id);
    else this.ticked.delete(id);
  }

  onChange(box) {
    if (!this.boxes.includes(box)) return;
    this.set(box.value, box.checked);
    this.save();
  }

  onClick(button) {
    if (!button) return;
    this.ticked = new Set(button.dataset.tick === "all" ? [...this.ticked, ...this.all] : []);
    this.save();
  }

  save() {
    const changed = [...this.known].filter((id) => this.ticked.has(id) !== this.atFirst.has(id));
    sessionStorage.setItem(this.form.dataset.ticks, JSON.stringify(changed.map((id) => [id, this.ticked.has(id)])));
    this.show();
  }

  show() {
    for (const box of this.boxes) {
      // As the default too, since these ticks are kept here, and are not input that a reload would lose.
      box.checked = box.defaultChecked = this.ticked.has(box.value);
    }
    const shown = new Set(this.boxes.map((box) => box.value));
    const elsewhere = [...this.ticked].filter((id) => !shown.has(id));
    this.field.value = elsewhere.join(" ");
    const count = `${this.ticked.size.toLocaleString("en")} ticked`;
    const rest = elsewhere.length ? `, ${elsewhere.length.toLocaleString("en")} of them on other pages` : "";
    this.form.querySelector("[data-tick-count]").textContent = count + rest;
  }
}

const started = new WeakSet();

function start() {
  for (const form of document.querySelectorAll("form[data-ticks]")) {
    if (!started.has(form)) new Ticks(form);
    started.add(form);
  }
}

document.addEventListener("htmx:afterSwap", start);
document.addEventListener("sandgate:replaced", start);
start();
