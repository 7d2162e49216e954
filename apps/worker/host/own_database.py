"""A worker deletes the workspaces that its database doesn't place on it, so that database must be their own."""

import re
from pathlib import Path

from django.conf import settings

from apps.audit.models import DatabaseIdentity
from apps.core.data_folder import replace_durably
from apps.core.errors import SandgateError
from apps.core.ids import ID_BODY
from apps.lifecycle.models import Host
from apps.runs.models import Run, Tombstone
from apps.worker.sandboxes.run_folder import this_host_id


class WrongDatabase(SandgateError):
    pass


def bind_folder_to_database() -> None:
    """Call this before the worker starts. A data folder without workspaces can go with any database."""
    identity = DatabaseIdentity.current()
    run_ids = {each.name for each in settings.DATA.runs.iterdir() if re.fullmatch(f"run_{ID_BODY}", each.name)}
    if run_ids:
        require_own_database()
        _require_known(run_ids)
    replace_durably(_identity_file(), identity.encode())


def require_own_database() -> None:
    if _identity_file().exists():
        is_own = _identity_file().read_text() == DatabaseIdentity.current()
    else:  # release 0.1.0 kept no such file
        is_own = Host.objects.filter(id=this_host_id()).exists()
    if not is_own:
        raise WrongDatabase(
            f"The workspaces in {settings.DATA.runs} belong to another database, or to this one before it was "
            "restored, and this worker would delete them. Check DATABASE_URL, or give it a new SANDGATE_DATA_DIR."
        )


def _require_known(run_ids: set[str]) -> None:
    """Even an erased run leaves a tombstone, so only an older copy of the database can lack a run altogether."""
    unknown = run_ids - set(Run.with_erased.filter(id__in=run_ids).values_list("id", flat=True))
    unknown -= set(Tombstone.objects.filter(run_id__in=unknown).values_list("run_id", flat=True))
    if unknown:
        raise WrongDatabase(
            f"The database may be an older copy: it doesn't know {', '.join(sorted(unknown))}, and this worker would "
            f"delete their workspaces. Check DATABASE_URL, or move those folders out of {settings.DATA.runs}."
        )


def _identity_file() -> Path:
    return settings.DATA.state / "database-id"
