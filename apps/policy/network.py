"""The two filters on a connection: the run's, and then its project's."""

import functools
from collections.abc import Iterable
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator

from apps.core.addresses import is_public
from apps.core.hosts import WEB_PORTS, Destination, HostPattern, exact_entry, is_address
from apps.policy.actions import Action
from apps.policy.document import Policy
from apps.policy.rules import Decision, NetworkRule, Rules
from apps.policy.rulings import Ruling, Verdict

ExactHosts = Annotated[
    list[Annotated[str, AfterValidator(exact_entry)]],
    Field(max_length=100),
    AfterValidator(lambda hosts: list(dict.fromkeys(hosts))),
]
_pattern = functools.lru_cache(maxsize=8192)(HostPattern.parse)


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
        return f"restricted to {', '.join(self.allowed_domains)}" if self.allowed_domains else self.access

    def admits(self, destination: Destination) -> bool:
        if self.allowed_domains:
            return bool(covering(self.allowed_domains, destination, None))
        return self.access != "disabled" and not covering(self.blocked_domains, destination, None)

    def is_within(self, other: "RunNetwork") -> bool:
        if self.access == "disabled" or other.access == "enabled":
            return True
        if not self.allowed_domains:
            return bool(other.blocked_domains) and set(other.blocked_domains) <= set(self.blocked_domains)
        # An entry without a port covers them all: those that `other` names, and port 0 for the rest.
        ports = {0, *(_pattern(entry).port or 0 for entry in other.blocked_domains)}
        mine = map(_pattern, self.allowed_domains)
        return all(other.admits(Destination(each.host, each.port or port)) for each in mine for port in ports)


def covering(entries: Iterable[str], destination: Destination, ports: tuple[int, ...] | None) -> str | None:
    return next((entry for entry in entries if _pattern(entry).covers(destination, ports)), None)


def decide_connection(policy: Policy, rules: Rules, network: RunNetwork, action: Action) -> Ruling:
    destination = action.destination
    if action.in_setup and policy.setup_network == "none":
        remedy = "Set the policy's setup_network to 'registries' or 'public'."
        return Ruling(Verdict.DENY, "The policy gives setup no network.", remedy)
    # Its owner named an MCP server outright, so only the project's filter stands before that.
    if not (action.in_setup or action.server or network.admits(destination)):
        return _refusal_by_run(network, destination)
    # Without a port, a denial covers them all, or `unlisted: allow` would let the others through.
    if entry := covering(policy.network.deny, destination, None):
        return Ruling(Verdict.DENY, f"The policy denies {entry}.", f"Remove {entry} from the policy's network.deny.")
    if rule := _rule(rules, Decision.FORBIDDEN, destination):
        return Ruling(Verdict.DENY, f"It is forbidden by {rule}.", "Remove that network_rule from the policy's rules.")
    if is_address(host := destination.host) and not is_public(host) and host not in policy.network.hosts:
        return Ruling(
            Verdict.DENY, f"{host} is a private address.", "Give it a name in the policy's network.hosts, and use that."
        )
    if rule := _rule(rules, Decision.PROMPT, destination):
        return Ruling(Verdict.ASK, f"It matches {rule}.", "Remove that network_rule from the policy's rules.")
    if action.in_setup and (policy.setup_network == "public" or action.is_registry):
        return Ruling(Verdict.ALLOW, f"The policy's setup_network is '{policy.setup_network}'.")
    if entry := covering(policy.network.allow, destination, WEB_PORTS):
        return Ruling(Verdict.ALLOW, f"The policy allows {entry}.")
    if rule := _rule(rules, Decision.ALLOW, destination):
        return Ruling(Verdict.ALLOW, f"It is allowed by {rule}.")
    because = f"The policy doesn't list {destination}, and its network.unlisted is '{policy.network.unlisted}'."
    return Ruling(Verdict(policy.network.unlisted), because, f"Add {destination.entry} to the policy's network.allow.")


def _refusal_by_run(network: RunNetwork, destination: Destination) -> Ruling:
    if network.blocked_domains:
        remedy = f"Start a run without {destination.host} in environment.network.blocked_domains."
        return Ruling(Verdict.DENY, "It is among this run's blocked domains.", remedy)
    because = (
        "It isn't among this run's allowed domains." if network.allowed_domains else "This run's network is disabled."
    )
    remedy = f"Start a run with the network 'restricted', and {destination.host} in its allowed_domains."
    return Ruling(Verdict.DENY, because, remedy)


def _rule(rules: Rules, decision: Decision, destination: Destination) -> NetworkRule | None:
    for rule in rules.network:
        allowed_ports = (80,) if rule.protocol == "http" else (443,)
        if rule.decision is not decision or (decision is Decision.ALLOW and rule.is_for_socks):
            continue
        if covering([rule.host], destination, allowed_ports if decision is Decision.ALLOW else None):
            return rule
    return None
