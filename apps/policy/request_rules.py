"""The policy's rules for single HTTP requests, and the line of text in which the editor shows each."""

import re
from typing import Annotated, Literal, get_args

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from apps.core.host_names import Destination, HostPattern, host_entry, trimmed
from apps.policy.request_paths import may_match, surely_matches

RuleDecision = Literal["allow", "ask", "deny"]
ANY_METHOD = "*"
METHODS = (
    *("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "TRACE", "QUERY"),
    *("COPY", "LOCK", "MKCOL", "MOVE", "PROPFIND", "PROPPATCH", "REPORT", "UNLOCK"),  # WebDAV's
)
EXAMPLE_REQUEST_LINE = "allow POST,PATCH git.example.com /api/v1/repos/team/app/issues/**"


def _method(text: str) -> str:
    method = trimmed(text).upper()
    if method not in (*METHODS, ANY_METHOD):
        raise ValueError(f"{text!r} is not an HTTP method, such as GET or POST")
    return method


def _path_pattern(text: str) -> str:
    path = trimmed(text)
    if path in ("*", "**"):
        return "/**"
    if not path.startswith("/"):
        raise ValueError("a path starts with /, as in /api/**")
    if re.search(r"[?#\s\x00]", path):
        raise ValueError("a path has no space, ? or #; a rule doesn't look at the query")
    if re.search(r"[{}]|/:\w", path):
        raise ValueError("write * for a part of the path that varies, as in /repos/*/*/issues")
    return path


class RequestRule(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    host: Annotated[str, AfterValidator(host_entry)]
    methods: list[Annotated[str, AfterValidator(_method)]] = Field([ANY_METHOD], min_length=1, max_length=len(METHODS))
    path: Annotated[str, Field(max_length=500), AfterValidator(_path_pattern)] = "/**"
    decision: RuleDecision

    def as_line(self) -> str:
        return f"{self.decision} {','.join(self.methods)} {self.host} {self.path}"

    def is_for(self, destination: Destination) -> bool:
        return HostPattern.parse(self.host).covers(destination, None)

    def covers(self, method: str, target: str) -> bool:
        """Return whether the rule applies to a request to its host. In doubt, only a rule that restricts does."""
        is_allowing = self.decision == "allow"
        methods = set(self.methods)
        if "GET" in methods:  # Servers answer HEAD by running the code for GET.
            methods.add("HEAD")
        if not methods & {ANY_METHOD, method if is_allowing else method.upper()}:
            return False
        return surely_matches(self.path, target) if is_allowing else may_match(self.path, target)


def parse_request_line(line: str) -> RequestRule:
    """Read a line as `RequestRule.as_line` writes it."""
    words = re.sub(r"\s*,\s*", ",", line).split()
    if len(words) != 4 or words[0].lower() not in get_args(RuleDecision):
        raise ValueError(f"type allow, ask or deny, then methods, a host and a path, as in: {EXAMPLE_REQUEST_LINE}")
    decision, methods, host, path = words
    fields = {
        "decision": decision.lower(),
        "methods": [_method(method) for method in methods.split(",")],
        "host": host_entry(host),
        "path": _path_pattern(path),
    }
    return RequestRule.model_validate(fields)
