"""The two filters on a connection: the run's, and then its project's."""

import functools
from collections.abc import Iterable
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator

from apps.core.addresses import is_public
from apps.core.host_names import WEB_PORTS, Destination, HostPattern, exact_entry, is_address
from apps.policy.actions import Action
from apps.policy.document import Policy, Unique
from apps.policy.rules import Decision, NetworkRule, Rules
from apps.policy.verdicts import Ruling, Verdict

ExactHost = Annotated[str, AfterValidator(exact_entry)]
ExactHosts = Annotated[list[ExactHost], Field(max_length=100), Unique]
ALL_PORTS = None
_parse_pattern = functools.lru_cache(maxsize=8192)(HostPattern.parse)


class RunNetwork(BaseModel):
    model_config = ConfigDict(frozen=True)

    access: Literal["disabled", "restricted", "enabled"] = "disabled"
    allowed_domains: ExactHosts = []
    blocked_domains: ExactHosts = []

    @model_validator(mode="after")
    def _lists_go_with_restricted(self) -> Self:
        if self.access != "restricted" and (self.allowed_domains or self.blocked_domains):
            raise ValueError("a list of domains goes only with the access 'restricted'")
        if self.access == "restricted" and bool(self.allowed_domains) == bool(self.blocked_domains):
            raise ValueError("the access 'restricted' needs either allowed_domains or blocked_domains")
        return self

    def __str__(self) -> str:
        if self.blocked_domains:
            return f"enabled except for {', '.join(self.blocked_domains)}"
        if self.allowed_domains:
            return f"restricted to {', '.join(self.allowed_domains)}"
        return self.access

    def admits(self, destination: Destination) -> bool:
        if self.allowed_domains:
            return bool(covering_entry(self.allowed_domains, destination, ALL_PORTS))
        return self.access != "disabled" and not covering_entry(self.blocked_domains, destination, ALL_PORTS)

    def is_within(self, other: "RunNetwork") -> bool:
        """Return whether this network admits nothing that `other` refuses."""
        if self.access == "disabled" or other.access == "enabled":
            return True
        if not self.allowed_domains:
            return bool(other.blocked_domains) and set(other.blocked_domains) <= set(self.blocked_domains)
        # An entry without a port covers them all. We try those that `other` names, and port 0 for the rest.
        named_ports = {_parse_pattern(entry).port or 0 for entry in other.blocked_domains}
        for pattern in map(_parse_pattern, self.allowed_domains):
            ports = {pattern.port} if pattern.port else {0, *named_ports}
            if not all(other.admits(Destination(pattern.host, port)) for port in ports):
                return False
        return True


def covering_entry(entries: Iterable[str], destination: Destination, ports: tuple[int, ...] | None) -> str | None:
    """Return the first entry that covers the destination. An entry without a port covers `ports`."""
    for entry in entries:
        if _parse_pattern(entry).covers(destination, ports):
            return entry
    return None


def decide_connection(policy: Policy, rules: Rules, network: RunNetwork, action: Action) -> Ruling:
    """Rule on a connection. All that denies comes first, then what asks, then what allows."""
    destination = action.destination
    if action.in_setup and policy.setup_network == "none":
        remedy = "Set the policy's setup_network to 'registries' or 'public'."
        return Ruling(Verdict.DENY, "The policy gives setup no network.", remedy)
    # Setup has the policy's setup_network instead, and the run's owner named an MCP server outright.
    skips_run_filter = action.in_setup or action.server
    if not skips_run_filter and not network.admits(destination):
        return _refusal_by_run(network, destination)
    if refusal := refusal_by_project(policy, rules, destination):
        return refusal
    if rule := _strict_rule(rules, Decision.PROMPT, destination):
        return Ruling(Verdict.ASK, f"It matches {rule}.", "Remove that network_rule from the policy's rules.")
    if action.in_setup and (policy.setup_network == "public" or action.is_registry):
        return Ruling(Verdict.ALLOW, f"The policy's setup_network is '{policy.setup_network}'.")
    if entry := covering_entry(policy.network.allow, destination, WEB_PORTS):
        return Ruling(Verdict.ALLOW, f"The policy allows {entry}.")
    if rule := _allowing_rule(rules, destination):
        return Ruling(Verdict.ALLOW, f"It is allowed by {rule}.")
    if is_read_only(policy, rules, action):
        return Ruling(Verdict.ALLOW, "The policy lets package registries and the run's repositories be read.")
    because = f"The policy doesn't list {destination}, and its network.unlisted is '{policy.network.unlisted}'."
    return Ruling(Verdict(policy.network.unlisted), because, f"Add {destination.entry} to the policy's network.allow.")


def is_read_only(policy: Policy, rules: Rules, action: Action) -> bool:
    """Return whether nothing but the policy's `network.registries` allows a connection to the action's host."""
    if not (policy.network.registries and action.is_registry) or action.in_setup:
        return False
    if policy.network.unlisted == "allow" or _allowing_rule(rules, action.destination):
        return False
    return not covering_entry(policy.network.allow, action.destination, WEB_PORTS)


def _refusal_by_run(network: RunNetwork, destination: Destination) -> Ruling:
    if network.blocked_domains:
        remedy = f"Start a run without {destination.host} in environment.network.blocked_domains."
        return Ruling(Verdict.DENY, "It is among this run's blocked domains.", remedy)
    remedy = f"Start a run with the network 'restricted', and {destination.host} in its allowed_domains."
    if network.allowed_domains:
        return Ruling(Verdict.DENY, "It isn't among this run's allowed domains.", remedy)
    return Ruling(Verdict.DENY, "This run's network is disabled.", remedy)


def refusal_by_project(policy: Policy, rules: Rules, destination: Destination) -> Ruling | None:
    # A denial without a port covers them all, or `unlisted: allow` would let the others through.
    if entry := covering_entry(policy.network.deny, destination, ALL_PORTS):
        return Ruling(Verdict.DENY, f"The policy denies {entry}.", f"Remove {entry} from the policy's network.deny.")
    if rule := _strict_rule(rules, Decision.FORBIDDEN, destination):
        return Ruling(Verdict.DENY, f"It is forbidden by {rule}.", "Remove that network_rule from the policy's rules.")
    host = destination.host
    if is_address(host) and not is_public(host) and host not in policy.network.hosts:
        remedy = "Give it a name in the policy's network.hosts, and use that."
        return Ruling(Verdict.DENY, f"{host} is a private address.", remedy)
    return None


def _strict_rule(rules: Rules, decision: Decision, destination: Destination) -> NetworkRule | None:
    """Return the first rule with this decision for the host, whatever protocol the rule names."""
    for rule in rules.network:
        if rule.decision is decision and covering_entry([rule.host], destination, ALL_PORTS):
            return rule
    return None


def _allowing_rule(rules: Rules, destination: Destination) -> NetworkRule | None:
    """Return the first rule that allows the destination. Without a port, it allows only that of its protocol."""
    for rule in rules.network:
        if rule.decision is not Decision.ALLOW or rule.is_for_socks:
            continue
        ports = (80,) if rule.protocol == "http" else (443,)
        if covering_entry([rule.host], destination, ports):
            return rule
    return None
