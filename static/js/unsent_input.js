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
  const defaultOption = options.findLast((option) => option.defaultSelected) ?? options[0];
  return control.selectedOptions[0] !== defaultOption;
}

// Only a form that posts counts, and so no search or filter does.
export function hasUnsentInput({ except } = {}) {
  const counts = (form) => form?.matches("[method=post], [hx-post]") && form !== except;
  const controls = [...document.querySelectorAll(CONTROLS)];
  return controls.some((control) => counts(control.form) && isEdited(control));
}

// The keys find the same control in another rendering of the page. Rows of a table differ by their buttons' values.
function controlsByKey(root) {
  const found = new Map();
  for (const control of root.querySelectorAll(CONTROLS)) {
    const row = control.id ? "" : control.form?.querySelector("button[value]")?.value;
    const tickValue = isTickable(control) ? control.value : null;
    let key = JSON.stringify([control.id, control.name, row, tickValue]);
    while (found.has(key)) key += "+";
    found.set(key, control);
  }
  return found;
}

function canHold(control, value) {
  return !control.options || [...control.options].some((option) => option.value === value);
}

function copyInput(from, to) {
  if (isTickable(from)) to.checked = from.checked;
  else if (from.type === "file") to.files = from.files;
  else if (canHold(to, from.value)) to.value = from.value;
  carried.add(to);
}

// Copies what was edited into a new rendering of the page. The server can't do that: it never sends a secret or a file
// back, and knows nothing of the page's other forms.
export function carryInput(old, fresh, { except } = {}) {
  const counterparts = controlsByKey(fresh);
  for (const [key, control] of controlsByKey(old)) {
    const counterpart = counterparts.get(key);
    if (!counterpart || control.form === except || !isEdited(control)) continue;
    copyInput(control, counterpart);
    counterpart.closest("details")?.setAttribute("open", "");
  }
}

// Returns a function that empties the form of what it holds now, and leaves what is typed after that.
export function prepareReset(form) {
  const controls = [...form.querySelectorAll("textarea, input:not([type])")];
  const sentValues = controls.map((control) => control.value);
  return () => {
    const currentValues = controls.map((control) => control.value);
    form.reset();
    controls.forEach((control, index) => {
      const sent = sentValues[index];
      const current = currentValues[index];
      if (current === sent) return;
      control.value = current.startsWith(sent) ? current.slice(sent.length) : current;
    });
  };
}
