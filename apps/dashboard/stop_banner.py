"""What every page says while the switch that stops everything is on."""

from dataclasses import dataclass

from apps.accounts.access import Access
from apps.accounts.models import Role
from apps.lifecycle.bulk_resume import SwitchStatus, switch_status
from apps.runs.halts import halt_of, halts_of
from apps.runs.models import Halt


@dataclass(frozen=True)
class StopBanner:
    halt: Halt
    is_partial: bool  # some of the person's projects are not stopped
    status: SwitchStatus | None  # only an operator of a stopped project sees it


def stop_banner_for(access: Access) -> StopBanner | None:
    project_ids = access.project_ids()
    if (first := halt_of(*project_ids)) is None:
        return None
    halts = list(halts_of(*project_ids))
    halted = {halt.project_id for halt in halts}
    is_partial = None not in halted and not halted.issuperset(project_ids)
    return StopBanner(first, is_partial, switch_status(halts, access.project_ids(Role.OPERATOR)))
