"""Carrying Codex's `config.toml` and `.rules` files over into a policy."""

import tomllib
from collections.abc import Iterator, Sequence
from typing import Any

from apps.core.errors import BadRequest
from apps.core.host_names import host_entry
from apps.policy.document import ApprovalPolicy, Policy, SandboxMode, normalize_text
from apps.policy.rules import BadRules, Decision, compile_rules

WHY_LEFT_OUT = {
    "sandbox_workspace_write.writable_roots": "a run writes only to its workspace; give it a folder in direct mode",
    "approvals_reviewer": "people decide approvals",
    "profiles": "only the profile that `profile` names is read",
}


class CodexImport:
    """The result of importing files into a policy. What the files don't set stays as it was.

    `policy` is the new policy, `left_out` lists what could not be carried over, and `remarks` what works differently.
    """

    def __init__(self, current: Policy, files: Sequence[tuple[str, bytes]]) -> None:
        self.left_out: list[str] = []
        self.remarks: list[str] = []
        self._document = current.model_dump(mode="json")
        rules_texts = []
        for file_name, data in files:
            text = _decode(file_name, data)
            if not text.strip():  # A failed export leaves an empty file, which would wipe the rules.
                raise BadRequest(f"{file_name} is empty.")
            if file_name.lower().endswith(".toml"):
                self._read_config(file_name, text)
            elif file_name.lower().endswith(".rules"):
                self._check_rules(file_name, text)
                rules_texts.append(text.rstrip() + "\n")
            else:
                raise BadRequest(f"{file_name}: only .toml and .rules files can be imported.")
        if rules_texts:
            self._document["rules"] = "\n".join(rules_texts)
        self.policy = Policy.model_validate(self._document)

    def _check_rules(self, file_name: str, text: str) -> None:
        try:
            rules = compile_rules(text)
        except BadRules as error:
            raise BadRequest(f"{file_name}, {error}") from error
        for rule in rules.network:
            if rule.is_for_socks and rule.decision is Decision.ALLOW:
                self.left_out.append(f"{file_name}, line {rule.line}: the proxy doesn't speak {rule.protocol}")
        if any(rule.decision is Decision.ALLOW for rule in rules.prefixes):
            self.remarks.append(f"{file_name}: here 'allow' only means \"don't ask\". The command stays in a sandbox.")

    def _read_config(self, file_name: str, text: str) -> None:
        """Carry a `config.toml` over. Each `_take_` method removes what it understands, and the rest is left out."""
        try:
            config = tomllib.loads(text)
        except (tomllib.TOMLDecodeError, RecursionError) as error:
            raise BadRequest(f"{file_name} is not valid TOML: {error}.") from error
        settings = dict(_flatten(config))
        _apply_profile(settings)
        try:
            self._take_modes(file_name, settings)
            self._take_network(file_name, settings)
        except _BadSetting as error:
            raise BadRequest(f"{file_name}, line {_line_with(error.word, text)}: {error.cause}.") from error
        for key in settings:  # Its value is never shown, since that can be a secret.
            self.left_out.append(f"{file_name}: {key}: {_why_left_out(key)}")

    def _take_modes(self, file_name: str, settings: dict[str, Any]) -> None:
        if settings.get("approval_policy") == "on-failure":
            settings["approval_policy"] = "on-request"
            self.left_out.append(f"{file_name}: approval_policy 'on-failure' became 'on-request'")
        granular_keys = [key for key in settings if key.startswith("approval_policy.")]
        if granular_keys:
            for key in granular_keys:
                del settings[key]
            settings["approval_policy"] = "on-request"
            self.left_out.append(f"{file_name}: the granular approval_policy became 'on-request'")
        for key, choices in (("sandbox_mode", SandboxMode), ("approval_policy", ApprovalPolicy)):
            value = settings.pop(key, self._document[key])
            if value not in list(choices):
                raise _BadSetting(key, f"{key} must be one of {', '.join(choices)}, not {value!r}")
            self._document[key] = value

    def _take_network(self, file_name: str, settings: dict[str, Any]) -> None:
        access = _take_flag(settings, "sandbox_workspace_write.network_access")
        is_filtered = _take_flag(settings, "features.network_proxy")
        if not is_filtered:
            is_filtered = _take_flag(settings, "features.network_proxy.enabled")
        domains = settings.pop("features.network_proxy.domains", {})
        if not isinstance(domains, dict):
            raise _BadSetting("domains", "domains must be a table of hosts")
        for domain, verdict in domains.items():
            self._add_domain(file_name, domain, verdict)
        if access and not is_filtered:
            advice = "set network.unlisted to 'allow' if you mean that"
            self.left_out.append(f"{file_name}: unfiltered network access: {advice}")
        if access is not None or domains:
            self.remarks.append(f"{file_name}: each run turns its own network on or off. It is off by default.")

    def _add_domain(self, file_name: str, domain: str, verdict: object) -> None:
        if verdict not in ("allow", "deny"):
            raise _BadSetting(domain, f"{domain} must be 'allow' or 'deny', not {verdict!r}")
        if domain.strip() == "*":
            self.left_out.append(f"{file_name}: the domain '*': set network.unlisted to '{verdict}' if you mean that")
            return
        try:
            entry = host_entry(domain)
        except ValueError as error:
            raise _BadSetting(domain, str(error)) from error
        self._document["network"][verdict].append(entry)
        self._document["host_notes"].setdefault(entry, {"why": f"Imported from {file_name}"})


class _BadSetting(Exception):
    """A setting with a bad value. The parser gives no line numbers, so its line is found by searching for `word`."""

    def __init__(self, word: str, cause: str) -> None:
        super().__init__(word, cause)
        self.word = word
        self.cause = cause


def _line_with(word: str, text: str) -> int:
    for number, line in enumerate(text.split("\n"), start=1):
        before_comment, _, _ = line.partition("#")
        if word in before_comment:
            return number
    return 1


def _why_left_out(key: str) -> str:
    table, _, _ = key.partition(".")
    return WHY_LEFT_OUT.get(key) or WHY_LEFT_OUT.get(table) or "a policy has no such setting"


def _apply_profile(settings: dict[str, Any]) -> None:
    """Move the settings of the profile that `profile` names to the top level, where they replace those there."""
    profile = settings.pop("profile", None)
    if not isinstance(profile, str):
        return
    prefix = f"profiles.{profile}."
    overrides = {}
    for key in list(settings):
        if key.startswith(prefix):
            overrides[key.removeprefix(prefix)] = settings.pop(key)
    settings.update(overrides)


def _take_flag(settings: dict[str, Any], key: str) -> bool | None:
    value = settings.pop(key, None)
    if not isinstance(value, bool | None):
        _, _, last_part = key.rpartition(".")
        raise _BadSetting(last_part, f"{key} must be true or false")
    return value


def _flatten(table: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each setting under its dotted key. The table of domains stays whole, since its keys have dots."""
    for name, value in table.items():
        key = prefix + name
        if isinstance(value, dict) and value and not key.endswith("network_proxy.domains"):
            yield from _flatten(value, f"{key}.")
        else:
            yield key, value


def _decode(file_name: str, data: bytes) -> str:
    try:
        return normalize_text(data.decode())
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise BadRequest(f"{file_name}, line {line}: this is not UTF-8. Save the file as UTF-8.") from error
