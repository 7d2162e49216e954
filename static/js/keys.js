// Deciding by keyboard.

const OFF = "sandgate-keys-off";

export function listenForKeys(desk) {
  const toggle = document.getElementById("use-keys");
  toggle.checked = !localStorage[OFF];
  toggle.addEventListener("change", () => (localStorage[OFF] = toggle.checked ? "" : "yes"));

  const press = (decision) => desk.form()?.querySelector(`button[value=${decision}]`).click();
  const warning = () => desk.form()?.querySelector(".confirm");

  function approve() {
    const risks = desk.form()?.dataset.risks;
    if (!risks) return press("approve");
    Object.assign(warning(), { hidden: false, textContent: `${risks}. Press y to approve it, or any other key not to.` });
    warning().scrollIntoView({ block: "nearest" });
  }

  function switchScope() {
    const scope = desk.form()?.elements.scope;
    if (!scope) return;
    scope.selectedIndex = (scope.selectedIndex + 1) % scope.length;
    scope.scrollIntoView({ block: "nearest" });
    document.getElementById("announcer").textContent = scope.selectedOptions[0].text;
  }

  const actions = {
    j: () => desk.move(1),
    k: () => desk.move(-1),
    x: desk.tick,
    a: approve,
    d: () => (desk.ticked() ? desk.ticked().requestSubmit() : press("deny")),
    r: () => (desk.ticked() ?? desk.form())?.elements.reason.focus(),
    s: switchScope,
    "?": () => document.getElementById("keys").showModal(),
  };

  document.addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey || document.querySelector("dialog[open]")) return;
    if (event.target.matches("textarea, select, input:not([type=checkbox])")) {
      if (event.key === "Escape") event.target.blur();
      return;
    }
    if (!toggle.checked || (event.repeat && !"jk".includes(event.key))) return;
    const isConfirming = warning() && !warning().hidden;
    if (isConfirming) warning().hidden = true;
    const action = isConfirming ? event.key === "y" && (() => press("approve")) : actions[event.key];
    if (!action) return;
    event.preventDefault();
    action();
  });
}
