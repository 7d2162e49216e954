"""The policy's rules for functions and MCP tools, and the line of text in which the editor shows each."""

import re
from collections.abc import Mapping
from typing import Annotated, Literal, get_args

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from apps.core.host_names import clean_host, trimmed
from apps.core.text import format_duration
from apps.policy.actions import Action

ToolClass = Literal["read", "draft", "commit", "forbidden"]
NAME = re.compile(r"[\w-]{1,64}/(\*|[^\s\x00*#,]{1,128})|[\w.-]{1,128}", re.ASCII)
UNIT_SECONDS = {"second": 1, "minute": 60, "hour": 3600, "day": 86400}
RATE = re.compile(r"(?P<calls>[1-9]\d{0,5})/(?:(?P<unit>second|minute|hour|day)|(?P<seconds>[1-9]\d{0,6})s)")
EXAMPLE_TOOL_LINE = "mail/send commit irreversible 10/hour"


def tool_name(text: str) -> str:
    name = trimmed(text)
    if not NAME.fullmatch(name):
        raise ValueError(f"{text!r} is not a function's name, SERVER/TOOL or SERVER/*")
    return name


ToolName = Annotated[str, AfterValidator(tool_name)]


class RateLimit(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    calls: int = Field(ge=1, le=10**6)
    seconds: int = Field(ge=1, le=31 * 86400)

    def __str__(self) -> str:
        noun = "call" if self.calls == 1 else "calls"
        return f"{self.calls:,} {noun} in {format_duration(self.seconds)}"

    def as_word(self) -> str:
        for unit, seconds in UNIT_SECONDS.items():
            if seconds == self.seconds:
                return f"{self.calls}/{unit}"
        return f"{self.calls}/{self.seconds}s"


class ToolRule(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, validate_by_name=True, serialize_by_alias=True)

    tool_class: ToolClass = Field(alias="class")
    reversible: bool | None = None
    rate_limit: RateLimit | None = Field(None, description="For all of the project's runs together.")
    host: Annotated[str, AfterValidator(clean_host)] | None = Field(
        None, description="A run's owner chooses its servers' labels. With this, the rule is only for that host."
    )

    def as_line(self, name: str) -> str:
        words = [name, self.tool_class]
        if self.reversible is not None:
            words.append("reversible" if self.reversible else "irreversible")
        if self.rate_limit:
            words.append(self.rate_limit.as_word())
        if self.host:
            words.append(f"@{self.host}")
        return " ".join(words)


def parse_line(line: str) -> tuple[str, ToolRule]:
    """Read a line as `ToolRule.as_line` writes it, and return the tool's name and its rule."""
    name, *words = line.split()
    words = [word.lower() for word in words]
    if not words or words[0] not in get_args(ToolClass):
        raise ValueError(f"after the name comes read, draft, commit or forbidden, as in: {EXAMPLE_TOOL_LINE}")
    fields: dict[str, object] = {"class": words[0]}
    for word in words[1:]:
        if word in ("reversible", "irreversible"):
            fields["reversible"] = word == "reversible"
        elif word.startswith("@"):
            fields["host"] = clean_host(word[1:])
        elif rate := RATE.fullmatch(word):
            seconds = UNIT_SECONDS[rate["unit"]] if rate["unit"] else int(rate["seconds"])
            fields["rate_limit"] = {"calls": int(rate["calls"]), "seconds": seconds}
        else:
            raise ValueError(f"{word!r} is not reversible, irreversible, a rate such as 10/hour, or @host")
    return tool_name(name), ToolRule.model_validate(fields)


def rule_for(rules: Mapping[str, ToolRule], action: Action) -> tuple[str, ToolRule] | None:
    """Return the name and the rule of the entry that applies. A tool's own entry comes before its server's."""
    names = [action.name or ""]
    if action.server:
        names = [f"{action.server}/{action.name}", f"{action.server}/*"]
    for name in names:
        rule = rules.get(name)
        if rule is None:
            continue
        is_for_this_host = rule.host in (None, action.host)
        if is_for_this_host or rule.tool_class == "forbidden":
            return name, rule
    return None
