// The policy editor's presets. One only fills in fields, so all else that is typed stays, and saving is as ever.

function settingsOf(button) {
  return Object.entries(JSON.parse(button.dataset.preset));
}

// A field is a checkbox, a select or a list of radio buttons.
function holds(field, value) {
  return typeof value === "boolean" ? field.checked === value : field.value === value;
}

function labelOf(field) {
  const label = field.labels?.[0] ?? field[0].closest("fieldset").querySelector("legend");
  return label.textContent.trim();
}

function showWhichIsHeld() {
  for (const button of document.querySelectorAll("[data-preset]")) {
    const isHeld = settingsOf(button).every(([name, value]) => holds(button.form.elements[name], value));
    button.ariaPressed = String(isHeld);
  }
}

function showOutcome(button, changedLabels) {
  const title = button.querySelector("strong").textContent;
  const changes = changedLabels.map((label) => `“${label}”`).join(", ");
  const outcome = document.createElement("p");
  outcome.className = "callout tone-attention";
  outcome.textContent = changes
    ? `The editor now holds ${title}, which changed ${changes}. Nothing is saved until you press Save policy.`
    : `The editor already holds ${title}.`;
  document.getElementById("preset-outcome").replaceChildren(outcome);
}

function fillIn(button) {
  const changedLabels = [];
  for (const [name, value] of settingsOf(button)) {
    const field = button.form.elements[name];
    if (holds(field, value)) continue;
    if (typeof value === "boolean") field.checked = value;
    else field.value = value;
    changedLabels.push(labelOf(field));
  }
  showOutcome(button, changedLabels);
  button.form.dispatchEvent(new Event("input", { bubbles: true })); // the trial command is judged again
}

document.addEventListener("click", (event) => {
  const button = event.target.closest("[data-preset]");
  if (button) fillIn(button);
});
document.addEventListener("change", () => document.getElementById("preset-outcome")?.replaceChildren());
document.addEventListener("input", showWhichIsHeld);
document.addEventListener("sandgate:replaced", showWhichIsHeld);
addEventListener("pageshow", showWhichIsHeld);
showWhichIsHeld();
