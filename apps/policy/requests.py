"""The rulings on what the proxy reads inside a connection: single HTTP requests, and pushes."""

from apps.policy import forges
from apps.policy.actions import Action
from apps.policy.document import Policy
from apps.policy.network import is_read_only
from apps.policy.request_rules import RequestRule
from apps.policy.rules import Rules
from apps.policy.verdicts import Ruling, Verdict

READ_METHODS = ("GET", "HEAD")
STRICTEST_FIRST = ("deny", "ask", "allow")
RULE_REMEDY = "Change that rule in the policy's network.requests."


def must_read(policy: Policy, rules: Rules, action: Action) -> bool:
    """Return whether a connection's requests have to be judged one by one. Then nothing but HTTP may pass on it."""
    if action.is_own_client:
        return False
    if action.is_forge or is_read_only(policy, rules, action):
        return True
    # Any host could be a forge, and a push to it would carry the files out unreviewed.
    if policy.artifact_review and not action.in_setup:
        return True
    return any(rule.is_for(action.destination) for rule in policy.network.requests)


def is_read(action: Action) -> bool:
    return bool(action.is_read) and (action.method in READ_METHODS or bool(action.is_forge))


def decide_request(policy: Policy, rules: Rules, action: Action) -> Ruling:
    """Rule on a request whose connection is allowed. Where it names other methods too, the strictest ruling wins."""
    rulings = [_rule_on_method(policy, rules, action, method) for method in _methods_of(action)]
    return min(rulings, key=lambda ruling: STRICTEST_FIRST.index(ruling.verdict))


def decide_push(policy: Policy, rules: Rules, action: Action) -> Ruling:
    """Rule on a push. A rule for requests can restrict it, but never allows it."""
    rule = _strictest_rule(policy, action, "POST")
    if rule and rule.decision == "deny":
        return _ruling_by(rule)
    if because := _why_push_asks(policy, rules, action):
        return Ruling(Verdict.ASK, because)
    if rule and rule.decision == "ask":
        return _ruling_by(rule)
    return Ruling(Verdict.ALLOW, "It only adds commits, and not to the default branch. The policy allows that.")


def is_denied_by_rule(policy: Policy, action: Action) -> bool:
    rule = _strictest_rule(policy, action, action.method or "")
    return rule is not None and rule.decision == "deny"


def _methods_of(action: Action) -> list[str]:
    return [action.method or "", *(action.other_methods or [])]


def _rule_on_method(policy: Policy, rules: Rules, action: Action, method: str) -> Ruling:
    rule = _strictest_rule(policy, action, method)
    if rule and rule.decision == "allow" and action.is_forge and not is_read(action):
        return _ruling_on_allowed_write(policy, rule, action)
    if rule:
        return _ruling_by(rule)
    remedy = f"Add a rule that allows {method} to the policy's network.requests."
    if action.is_forge:
        if is_read(action):
            return Ruling(Verdict.ALLOW, "It only reads from a forge.")
        return Ruling(Verdict.ASK, "It can change something on a forge.", remedy)
    if is_read_only(policy, rules, action):
        if is_read(action):
            return Ruling(Verdict.ALLOW, "It only reads from a package registry.")
        return Ruling(Verdict.DENY, "The policy lets package registries be read, and no more.", remedy)
    return Ruling(Verdict.ALLOW, "Its connection is allowed, and no rule is for this request.")


def _ruling_on_allowed_write(policy: Policy, rule: RequestRule, action: Action) -> Ruling:
    """A wide rule must not open a way round the gate for pushes. Only one that names such a path allows it."""
    segments = forges.code_segments_in(action.path or "")
    if segments and policy.artifact_review:
        return Ruling(Verdict.ASK, "It can change a repository as a push does, and the policy has artifact review on.")
    if unnamed := sorted(segments - forges.code_segments_in(rule.path)):
        because = f"It can change a repository as a push does, and the rule '{rule.as_line()}' doesn't name that."
        return Ruling(Verdict.ASK, because, f"Write a rule whose path has the segments: {', '.join(unnamed)}.")
    return _ruling_by(rule)


def _strictest_rule(policy: Policy, action: Action, method: str) -> RequestRule | None:
    """Of several rules that allow, return the one that names the most of a path that changes code."""
    for_host = [rule for rule in policy.network.requests if rule.is_for(action.destination)]
    matching = [rule for rule in for_host if rule.covers(method, action.path or "")]
    matching.sort(key=lambda rule: (STRICTEST_FIRST.index(rule.decision), -len(forges.code_segments_in(rule.path))))
    return matching[0] if matching else None


def _ruling_by(rule: RequestRule) -> Ruling:
    remedy = "" if rule.decision == "allow" else RULE_REMEDY
    return Ruling(Verdict(rule.decision), f"It matches the rule '{rule.as_line()}'.", remedy)


def _why_push_asks(policy: Policy, rules: Rules, action: Action) -> str:
    refs = action.refs or []
    if any(ref.is_forced for ref in refs):
        return "A forced push always asks."
    if any(ref.new is None for ref in refs):
        return "A push that deletes a ref always asks."
    if policy.artifact_review:
        return "A push carries the run's files out, and the policy has artifact review on."
    if policy.pushes == "ask":
        return "The policy has every push ask."
    if not all(ref.is_branch for ref in refs):
        return "It changes a tag, or another ref that is not a branch."
    if action.default_branch is None:
        return "The repository names no default branch, so this one could become it."
    # A forge on a disk that ignores case takes Main for main.
    if any(ref.name.casefold() == action.default_branch.casefold() for ref in refs):
        return "It changes the default branch."
    if action.push_options:
        return "It has push options, with which a forge can merge a branch or change a repository's settings."
    if is_read_only(policy, rules, action) and not action.is_runs_repository:
        return "It goes to another repository than the run's, on a host that the policy lets only be read."
    return ""
