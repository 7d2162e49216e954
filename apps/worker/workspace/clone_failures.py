"""Why a clone failed. The API returns these words, so they never quote git's output."""

import re

from apps.core.host_names import Destination
from apps.core.text import decode
from apps.egress import credentials
from apps.egress.models import Connection, Outcome
from apps.environments.config_types import Repository
from apps.runs.models import Run, ToolCall
from apps.runs.output import excerpts
from apps.worker.calls.results import outcome_of

ASKS_FOR_LOGIN = re.compile(r"could not read (Username|Password)|unable to update url base from redirection")
NO_CREDENTIAL = (
    "{host} asks for a login. Either the repository is private, or the address is wrong, since many hosts answer "
    "both alike. Check the address, or attach a vault with a credential for {host}. Your own tokens count only if you "
    "tick their vault."
)
REFUSED_CREDENTIAL = (
    "{host} refused the login. Check that the vault's token is still valid, and that it may read this repository."
)
NO_SUCH_REF = "The repository has no branch, tag or commit '{ref}'."
FULL_ID = " With a depth, a commit needs its full id, and a host that gives out commits by id."
NO_SUCH_COMMIT = "Its repository lacks the commit that the parent names, which may never have been pushed."
MISSING_REF = re.compile(r"couldn't find remote ref|not our ref|unadvertised object|did not contain [0-9a-f]+")
REFUSES_LOGIN = re.compile(r"Authentication failed|returned error: 40[13]")
# The first pattern that git's output matches gives the cause.
CAUSES = {
    r"repository '.*' not found|returned error: 404": "{host} has no repository at this address{for_login}.",
    r"is this a git repository": "What {host} serves at this address is not a git repository.",
    r"(?i)certificate": (
        "The certificate of {host} is not valid. If your own authority signed it, put the authority's certificate "
        "in SANDGATE_EXTRA_CA_FILE."
    ),
    r"returned error: (5\d\d|429)": "{host} answered with an error of its own. Try again later.",
    r"does not support shallow": "{host} can't serve a shallow clone. Leave the depth out.",
    r"early EOF|unexpected disconnect|Empty reply|RPC failed": "The connection to {host} broke off. Try again.",
    r"No space left on device": "The disk is full.",
    r"git: (command )?not found": "The sandbox has no git.",
}


def why_clone_failed(run: Run, call: ToolCall, entry: Repository | None) -> str:
    """`entry` is what the manifest asked for. A submodule has none."""
    assert call.action is not None
    if call.note:  # it was ended, as by the limit on a command's time
        return outcome_of(run, call).removesuffix(".") + "."
    if blocked := _blocked_connection(call):
        return blocked
    output = decode(excerpts([call])[call.id])
    destination = Destination.of_url(entry.url) if entry else call.action.destination
    has_credential = bool(credentials.usable_with(run, destination))
    if MISSING_REF.search(output):
        return _missing_ref(entry)
    if ASKS_FOR_LOGIN.search(output) or REFUSES_LOGIN.search(output):
        return (REFUSED_CREDENTIAL if has_credential else NO_CREDENTIAL).format(host=destination.entry)
    for pattern, cause in CAUSES.items():
        if re.search(pattern, output):
            for_login = ", or none that the vault's token may read" if has_credential else ""
            return cause.format(host=destination.entry, for_login=for_login)
    return f"{outcome_of(run, call)}."


def _blocked_connection(call: ToolCall) -> str:
    """Return the proxy's reason, if it refused one of the call's connections or could not make it."""
    of_call = Connection.objects.filter(run_id=call.run_id, in_setup=True, created_at__gte=call.started_at)
    blocked = of_call.filter(verdict__in=(Outcome.REFUSED, Outcome.FAILED)).order_by("id").last()
    if blocked is None:
        return ""
    details = blocked.details
    verb = "failed" if blocked.verdict == Outcome.FAILED else "was refused"
    return f"The connection to {details.destination} {verb}. {details.because} {details.remedy}".strip()


def _missing_ref(entry: Repository | None) -> str:
    if entry is None:
        return NO_SUCH_COMMIT
    is_commit_id = re.fullmatch(r"[0-9a-f]{4,64}", entry.ref or "")
    return NO_SUCH_REF.format(ref=entry.ref) + (FULL_ID if entry.depth and is_commit_id else "")
