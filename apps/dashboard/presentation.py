"""Template filters and tags that every page has."""

import json
from datetime import datetime
from decimal import Decimal

from django import template
from django.conf import settings
from django.utils.html import format_html
from django.utils.safestring import SafeString

from apps.backends.catalog import KINDS, Kind
from apps.dashboard.call_states import call_state
from apps.dashboard.revealing import patch_lines, revealed
from apps.dashboard.submissions.new_secrets import NewSecret, secret_to_show
from apps.policy.actions import Action
from apps.runs.models import Run, ToolCall

register = template.Library()
register.filter(revealed)
register.filter(patch_lines)

# The colour and icon of each state, whether it is a run's, a turn's, a call's or an approval's
STATES = {
    "queued": ("neutral", "clock"),
    "running": ("active", "spinner"),
    "waiting": ("attention", "pause"),
    "pending": ("attention", "pause"),
    "idle": ("good", "check"),
    "completed": ("good", "check"),
    "approved": ("good", "check"),
    "paused": ("attention", "pause"),
    "stuck": ("bad", "alert"),
    "serving": ("good", "check"),
    "draining": ("attention", "clock"),
    "lost": ("bad", "alert"),
    "unknown": ("attention", "alert"),
    "exited": ("neutral", "stop"),
    "stopping": ("bad", "spinner"),
    "stopped": ("bad", "stop"),
    "failed": ("bad", "cross"),
    "denied": ("bad", "slash"),
    "active": ("good", "check"),
    "dormant": ("attention", "pause"),
    "revoked": ("neutral", "slash"),
    "allowed": ("good", "check"),
    "held": ("attention", "pause"),
    "refused": ("bad", "slash"),
    "expired": ("neutral", "clock"),
    "stale": ("neutral", "clock"),
    "cancelled": ("neutral", "slash"),
    "interrupted": ("attention", "alert"),
    "complete": ("good", "check"),
    "incomplete": ("bad", "alert"),
    "open": ("active", "clock"),
    "overdue": ("bad", "alert"),
    "closed": ("good", "check"),
    "connected": ("good", "check"),
    "disconnected": ("bad", "alert"),
    "passed": ("good", "check"),
    "succeeded": ("good", "check"),
    "could not run": ("attention", "alert"),
    "unchecked": ("neutral", "slash"),
}


@register.simple_tag
def single_sign_on_name() -> str:
    return settings.OIDC_NAME if settings.OIDC_ISSUER else ""


@register.simple_tag(takes_context=True)
def new_secret(context: template.RequestContext) -> NewSecret | None:
    return secret_to_show(context.request)


@register.simple_tag
def icon(name: str) -> SafeString:
    return format_html('<svg class="icon icon-{0}" aria-hidden="true"><use href="#icon-{0}"/></svg>', name)


@register.simple_tag
def badge(state: str, label: str = "") -> SafeString:
    tone, icon_name = STATES[state]
    return format_html('<span class="badge tone-{}">{}{}</span>', tone, icon(icon_name), label or state.capitalize())


@register.simple_tag
def call_badge(call: ToolCall, run: Run) -> SafeString:
    label = "" if call.exit_code is None else f"exit {call.exit_code}"
    return badge(call_state(call, run), label)


@register.filter
def backend_kind(name: str) -> Kind:
    return KINDS[name]


@register.filter
def when(moment: datetime) -> SafeString:
    """Return a time element. `times.js` makes it relative, and shows the exact local time on hover."""
    return format_html('<time datetime="{}">{}</time>', moment.isoformat(), moment.strftime("%Y-%m-%d %H:%M UTC"))


@register.filter
def signed_time(text: str) -> datetime:
    return datetime.fromisoformat(text)


@register.filter
def duration(milliseconds: float) -> str:
    if milliseconds < 1000:
        return f"{milliseconds:.0f} ms"
    minutes, seconds = divmod(milliseconds / 1000, 60)
    if minutes >= 120:
        return f"{minutes / 60:.1f} h"
    if minutes:
        return f"{minutes:.0f} min {seconds:.0f} s"
    return f"{seconds:.1f} s"


@register.filter
def thousands(number: int) -> str:
    return f"{number:,}"


@register.filter
def usd(dollars: float | Decimal) -> str:
    """Format an amount. One under a dollar gets four decimals, if two would not show it exactly."""
    if dollars >= 1 or round(dollars, 2) == dollars:
        return f"${dollars:,.2f}"
    return f"${dollars:.4f}"


@register.filter
def legible(text: str) -> str:
    """Replace the characters that can't be printed, in a piece of what may be a binary file."""
    return "".join(_legible_character(character) for character in text)


def _legible_character(character: str) -> str:
    if character.isprintable() and character != "\N{REPLACEMENT CHARACTER}":
        return character
    return " " if character.isspace() else "·"


@register.filter
def as_lines(lines: list[str]) -> str:
    return "\n".join(lines)


@register.filter
def line_count(text: str) -> int:
    return text.rstrip().count("\n") + 1


@register.filter
def as_json(value: object) -> str:
    return json.dumps(value, indent=2, ensure_ascii=False)


@register.filter
def labelled_arguments(action: Action) -> list[tuple[str, str, str]]:
    """Return each argument's name, label and value. Text is shown as it is, and any other value as JSON."""
    labels = action.labels or {}
    arguments = action.arguments or {}
    rows = []
    for name, value in arguments.items():
        is_text = isinstance(value, str) and value != ""
        rows.append((name, labels.get(name, ""), value if is_text else as_json(value)))
    return rows
