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
    first_halt = halt_of(*project_ids)
    if first_halt is None:
        return None
    halts = list(halts_of(*project_ids))
    halted_ids = {halt.project_id for halt in halts}
    covers_every_project = None in halted_ids
    is_partial = not covers_every_project and not halted_ids.issuperset(project_ids)
    status = switch_status(halts, access.project_ids(Role.OPERATOR))
    return StopBanner(first_halt, is_partial, status)
