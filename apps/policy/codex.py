"""Carrying Codex's `config.toml` and `.rules` files over into a policy."""

import tomllib
from collections.abc import Iterator, Sequence
from typing import Any

from apps.core.errors import BadRequest
from apps.core.hosts import host_entry
from apps.policy.document import ApprovalPolicy, Policy, SandboxMode, as_saved
from apps.policy.rules import BadRules, Decision, compile_rules

WHY_NOT = {
    "sandbox_workspace_write.writable_roots": "a run writes only to its workspace; give it a folder in direct mode",
    "approvals_reviewer": "people decide approvals",
    "profiles": "only the profile that `profile` names is read",
}


class Import:
    """The policy that results, and what was left behind. What the files don't set stays as it was."""

    def __init__(self, current: Policy, files: Sequence[tuple[str, bytes]]) -> None:
        self.left_out: list[str] = []
        self.remarks: list[str] = []
        self._document = current.model_dump(mode="json")
        rules = []
        for name, data in files:
            text = _decoded(name, data)
            if not text.strip():  # as a failed export leaves it. It would wipe the rules.
                raise BadRequest(f"{name} is empty.")
            if name.lower().endswith(".toml"):
                self._read_config(name, text)
            elif name.lower().endswith(".rules"):
                rules.append(self._read_rules(name, text))
            else:
                raise BadRequest(f"{name}: only .toml and .rules files can be imported.")
        if rules:
            self._document["rules"] = "\n".join(text.rstrip() + "\n" for text in rules)
        self.policy = Policy.model_validate(self._document)

    def _read_rules(self, name: str, text: str) -> str:
        try:
            rules = compile_rules(text)
        except BadRules as error:
            raise BadRequest(f"{name}, {error}") from error
        for rule in rules.network:
            if rule.is_for_socks and rule.decision is Decision.ALLOW:
                self.left_out.append(f"{name}, line {rule.line}: the proxy doesn't speak {rule.protocol}")
        if any(rule.decision is Decision.ALLOW for rule in rules.prefixes):
            self.remarks.append(f"{name}: here 'allow' only means \"don't ask\". The command stays in a sandbox.")
        return text

    def _read_config(self, name: str, text: str) -> None:
        try:
            config = tomllib.loads(text)
        except (tomllib.TOMLDecodeError, RecursionError) as error:
            raise BadRequest(f"{name} is not valid TOML: {error}.") from error
        settings = dict(_flattened(config))
        if isinstance(profile := settings.pop("profile", None), str):
            start = f"profiles.{profile}."
            settings |= {key.removeprefix(start): settings.pop(key) for key in list(settings) if key.startswith(start)}
        try:
            self._take_modes(name, settings)
            self._take_network(name, settings)
        except _BadSetting as error:
            word, cause = error.args
            line = next((number for number, line in enumerate(text.split("\n"), 1) if word in line.split("#")[0]), 1)
            raise BadRequest(f"{name}, line {line}: {cause}.") from error
        for key in settings:  # never its value, which can be a secret
            why = WHY_NOT.get(key) or WHY_NOT.get(key.partition(".")[0]) or "a policy has no such setting"
            self.left_out.append(f"{name}: {key}: {why}")

    def _take_modes(self, name: str, settings: dict[str, Any]) -> None:
        if settings.get("approval_policy") == "on-failure":
            settings["approval_policy"] = "on-request"
            self.left_out.append(f"{name}: approval_policy 'on-failure' became 'on-request'")
        if granular := [key for key in settings if key.startswith("approval_policy.")]:
            for key in granular:
                del settings[key]
            settings["approval_policy"] = "on-request"
            self.left_out.append(f"{name}: the granular approval_policy became 'on-request'")
        for key, kind in (("sandbox_mode", SandboxMode), ("approval_policy", ApprovalPolicy)):
            if (value := settings.pop(key, self._document[key])) not in list(kind):
                raise _BadSetting(key, f"{key} must be one of {', '.join(kind)}, not {value!r}")
            self._document[key] = value

    def _take_network(self, name: str, settings: dict[str, Any]) -> None:
        network = self._document["network"]
        access = _flag(settings, "sandbox_workspace_write.network_access")
        is_filtered = _flag(settings, "features.network_proxy") or _flag(settings, "features.network_proxy.enabled")
        domains = settings.pop("features.network_proxy.domains", {})
        if not isinstance(domains, dict):
            raise _BadSetting("domains", "domains must be a table of hosts")
        for given, verdict in domains.items():
            if verdict not in ("allow", "deny"):
                raise _BadSetting(given, f"{given} must be 'allow' or 'deny', not {verdict!r}")
            if given.strip() == "*":
                self.left_out.append(f"{name}: the domain '*': set network.unlisted to '{verdict}' if you mean that")
                continue
            try:
                network[verdict].append(entry := host_entry(given))
            except ValueError as error:
                raise _BadSetting(given, str(error)) from error
            self._document["host_notes"].setdefault(entry, {"why": f"Imported from {name}"})
        if access and not is_filtered:
            self.left_out.append(f"{name}: unfiltered network access: set network.unlisted to 'allow' if you mean that")
        if access is not None or domains:
            self.remarks.append(f"{name}: each run turns its own network on or off. It is off by default.")


class _BadSetting(Exception):
    """A word that its line holds, and the cause."""


def _flag(settings: dict[str, Any], key: str) -> bool | None:
    if not isinstance(value := settings.pop(key, None), bool | None):
        raise _BadSetting(key.rpartition(".")[2], f"{key} must be true or false")
    return value


def _flattened(table: dict[str, Any], above: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        if isinstance(value, dict) and value and not f"{above}{key}".endswith("network_proxy.domains"):
            yield from _flattened(value, f"{above}{key}.")
        else:
            yield f"{above}{key}", value


def _decoded(name: str, data: bytes) -> str:
    try:
        return as_saved(data.decode())
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise BadRequest(f"{name}, line {line}: this is not UTF-8. Save the file as UTF-8.") from error
