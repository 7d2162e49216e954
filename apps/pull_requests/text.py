"""The title and body of a pull request, and its commit's message and branch.

A forge obeys some text as if the token's account had given a command, so such text is changed before anyone reviews it.
"""

import re
import secrets
import unicodedata
from typing import Annotated

from django.utils.text import slugify
from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from apps.core.host_names import trimmed
from apps.runs.models import Run

MAX_TITLE_CHARS = 200
MAX_BODY_CHARS = 30_000
BRANCH_FOLDER = "sandgate"
# GitLab's quick actions, such as /merge, and the commands of bots that copy them
SLASH_COMMAND = re.compile(r"^([^\S\n]*)(/[\w-]+)(?=\s|$)", re.MULTILINE)
# A mention calls a person or a bot, but not from inside code.
CODE_OR_MENTION = re.compile(r"(?s:```.*?```)|`[^`\n]+`|(?<![\w/`])(@\w[\w-]*(?:/[\w-]+)?)")
SKIP_CI = re.compile(r"\[((?:skip|no)[ _-](?:ci|actions)|(?:ci|actions)[ _-]skip)\]", re.IGNORECASE)
SKIP_CHECKS = re.compile(r"^(skip-checks):", re.IGNORECASE | re.MULTILINE)
NOT_A_BRANCH = re.compile(r"[\x00-\x20\x7f~^:?*\[\\]|\.\.|@\{|//|^[-/.]|/\.|[/.]$|\.lock$")


def _title(text: str) -> str:
    title = trimmed(text)
    if not title:
        raise ValueError("give the pull request a title")
    if any(unicodedata.category(char) in ("Cc", "Zl", "Zp") for char in title):
        raise ValueError("a title is one line, without control characters")
    return title


def _body(text: str) -> str:
    body = re.sub(r"\r\n?", "\n", text).strip()
    if re.search(r"[\x00-\x08\x0b-\x1f\x7f]", body):
        raise ValueError("a body can't have control characters")
    return body


def _branch(text: str) -> str:
    name = trimmed(text).removeprefix("refs/heads/")
    if NOT_A_BRANCH.search(name):
        raise ValueError("this is not the name of a branch")
    return name


class NewPullRequest(BaseModel):
    """A pull request to ask for."""

    model_config = ConfigDict(extra="forbid")

    title: Annotated[str, Field(max_length=MAX_TITLE_CHARS), AfterValidator(_title)]
    body: Annotated[str, Field(max_length=MAX_BODY_CHARS), AfterValidator(_body)] = ""
    base: Annotated[str, Field(max_length=250), AfterValidator(_branch)] | None = Field(
        None, description="The branch to merge into. By default, the one that the run started from."
    )
    repository: Annotated[str, Field(max_length=2000)] | None = Field(
        None, description="Its address, or its path in the workspace. Needed only if the run has several."
    )


def without_commands(text: str) -> str:
    """Return the text so that it reads the same, but tells the forge to do nothing."""
    text = SLASH_COMMAND.sub(r"\1\\\2", text)
    text = CODE_OR_MENTION.sub(lambda match: f"`{match[1]}`" if match[1] else match[0], text)
    text = SKIP_CI.sub(r"(\1)", text)
    return SKIP_CHECKS.sub(r"\1 =", text)


def new_branch_name(title: str) -> str:
    """The random end keeps it from being anyone else's branch."""
    words = slugify(title)[:40].strip("-_") or "change"
    return f"{BRANCH_FOLDER}/{words}-{secrets.token_hex(4)}"


def commit_message(run: Run, title: str, body: str) -> str:
    return "\n\n".join(filter(None, [title, body, f"Sandgate-Run: {run.url}\n"]))


def description(run: Run, body: str) -> str:
    credit = f"Made for `{run.owner.username}` by an agent in Sandgate: {run.url}"
    return f"{body}\n\n---\n{credit}" if body else credit
