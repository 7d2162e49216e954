"""The classes of functions and MCP tools."""

import re
from collections.abc import Mapping
from typing import Annotated, Literal, get_args

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from apps.core.hosts import clean_host, trimmed
from apps.core.text import spoken_seconds
from apps.policy.actions import Action

ToolClass = Literal["read", "draft", "commit", "forbidden"]
NAME = re.compile(r"[\w-]{1,64}/(\*|[^\s\x00*#,]{1,128})|[\w.-]{1,128}", re.ASCII)
UNITS = {"second": 1, "minute": 60, "hour": 3600, "day": 86400}
EXAMPLE = "mail/send commit irreversible 10/hour"


def tool_name(text: str) -> str:
    if not NAME.fullmatch(name := trimmed(text)):
        raise ValueError(f"{text!r} is not a function's name, SERVER/TOOL or SERVER/*")
    return name


ToolName = Annotated[str, AfterValidator(tool_name)]


class RateLimit(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    calls: int = Field(ge=1, le=10**6)
    seconds: int = Field(ge=1, le=31 * 86400)

    def __str__(self) -> str:
        return f"{self.calls:,} call{'s' * (self.calls != 1)} in {spoken_seconds(self.seconds)}"


class ToolRule(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, validate_by_name=True, serialize_by_alias=True)

    tool_class: ToolClass = Field(alias="class")
    reversible: bool | None = None
    rate_limit: RateLimit | None = Field(None, description="For all of the project's runs together.")
    host: Annotated[str, AfterValidator(clean_host)] | None = Field(
        None, description="A run's owner chooses its servers' labels. With this, the rule is only for that host."
    )

    def as_line(self, name: str) -> str:
        words = [name, self.tool_class, {True: "reversible", False: "irreversible", None: ""}[self.reversible]]
        if limit := self.rate_limit:
            period = next((unit for unit, seconds in UNITS.items() if seconds == limit.seconds), f"{limit.seconds}s")
            words.append(f"{limit.calls}/{period}")
        return " ".join(filter(None, [*words, self.host and f"@{self.host}"]))


def parse_line(line: str) -> tuple[str, ToolRule]:
    name, *words = line.split()
    if not words or words[0].lower() not in get_args(ToolClass):
        raise ValueError(f"after the name comes read, draft, commit or forbidden, as in: {EXAMPLE}")
    fields: dict[str, object] = {"class": words[0].lower()}
    for word in map(str.lower, words[1:]):
        if word in ("reversible", "irreversible"):
            fields["reversible"] = word == "reversible"
        elif word.startswith("@"):
            fields["host"] = clean_host(word[1:])
        elif rate := re.fullmatch(rf"([1-9]\d{{0,5}})/(?:({'|'.join(UNITS)})|([1-9]\d{{0,6}})s)", word):
            fields["rate_limit"] = {"calls": int(rate[1]), "seconds": UNITS.get(rate[2]) or int(rate[3])}
        else:
            raise ValueError(f"{word!r} is not reversible, irreversible, a rate such as 10/hour, or @host")
    return tool_name(name), ToolRule.model_validate(fields)


def rule_for(rules: Mapping[str, ToolRule], action: Action) -> tuple[str, ToolRule] | None:
    """A tool's own entry comes before its server's."""
    names = [f"{action.server}/{action.name}", f"{action.server}/*"] if action.server else [action.name or ""]
    for name in names:
        if (rule := rules.get(name)) and (rule.host in (None, action.host) or rule.tool_class == "forbidden"):
            return name, rule
    return None
