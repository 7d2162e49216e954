// What a person has typed, ticked or chosen, and keeping it when the page around it is replaced.

const CONTROLS = "input[name]:not([type=hidden]), textarea[name], select[name]";
const carried = new WeakSet(); // controls whose default is itself something that was typed, and not saved

function isTickable(control) {
  return control.type === "checkbox" || control.type === "radio";
}

function isEdited(control) {
  if (carried.has(control)) return true;
  if (isTickable(control)) return control.checked !== control.defaultChecked;
  if (control.type === "file") return control.files.length > 0;
  if (!control.options) return control.value !== control.defaultValue;
  const options = [...control.options];
  return control.selectedOptions[0] !== (options.findLast((option) => option.defaultSelected) ?? options[0]);
}

// A search or a filter doesn't count.
export function hasUnsentInput({ except } = {}) {
  return [...document.querySelectorAll(CONTROLS)].some(
    (control) => control.form?.matches("[method=post], [hx-post]") && control.form !== except && isEdited(control),
  );
}

// The keys find the same control in another rendering of the page. Rows of a table differ by their buttons' values.
function controlsByKey(root) {
  const found = new Map();
  for (const control of root.querySelectorAll(CONTROLS)) {
    const row = control.id ? "" : control.form?.querySelector("button[value]")?.value;
    let key = JSON.stringify([control.id, control.name, row, isTickable(control) && control.value]);
    while (found.has(key)) key += "+";
    found.set(key, control);
  }
  return found;
}

function copyInput(from, to) {
  if (isTickable(from)) to.checked = from.checked;
  else if (from.type === "file") to.files = from.files;
  else if (!to.options || [...to.options].some((option) => option.value === from.value)) to.value = from.value;
  carried.add(to);
}

// The server never sends a secret or a file back, and knows nothing of the page's other forms.
export function carryInput(old, fresh, { except } = {}) {
  const twins = controlsByKey(fresh);
  for (const [key, control] of controlsByKey(old)) {
    const twin = twins.get(key);
    if (!twin || control.form === except || !isEdited(control)) continue;
    copyInput(control, twin);
    twin.closest("details")?.setAttribute("open", "");
  }
}

// Returns a function that empties the form of what it holds now, and leaves what is typed after that.
export function prepareReset(form) {
  const texts = [...form.querySelectorAll("textarea, input:not([type])")];
  const sent = texts.map((control) => control.value);
  return () => {
    const now = texts.map((control) => control.value);
    form.reset();
    texts.forEach((control, index) => {
      if (now[index] === sent[index]) return;
      control.value = now[index].startsWith(sent[index]) ? now[index].slice(sent[index].length) : now[index];
    });
  };
}
