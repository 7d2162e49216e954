"""The stores of what people keep outside runs. `apps.compliance.holders` searches them."""

from collections.abc import Iterator

from apps.backups.models import KeyBackup
from apps.compliance.models import Erasure
from apps.compliance.stores.interface import Copy, Store
from apps.runs.models import Run, SavedAgent


class SavedAgents(Store):
    name = "saved_agents"
    label = "Saved agents"
    categories = "The instructions, tools and files of the saved agent that it started from"
    readers = "The project's members"
    models = (SavedAgent,)

    def copies(self, run: Run) -> Iterator[Copy]:
        if not run.saved_agent_id:
            return
        for agent in SavedAgent.objects.filter(id=run.saved_agent_id):
            yield Copy(
                f"The saved agent {agent.id}",
                "Its instructions went into the run. Erase it too, or confirm that it doesn't hold this data.",
                detail=agent.fields.get("name") or "",
                retention="Until it is deleted",
                owner=agent.owner.username,
                erasable_id=agent.id,
            )

    def is_on_receipt(self, erasure: Erasure) -> bool:
        return any(each.startswith("agent_") for each in erasure.other_ids)

    def remains(self, erasure: Erasure) -> str:
        is_left = SavedAgent.objects.filter(id__in=erasure.other_ids).exists()
        return "A saved agent is left, unreadable without its key." if is_left else ""


class Notes(Store):
    """The texts are blanked and read back when the erasure begins. Later, a record may rightly have new ones."""

    name = "notes"
    label = "Names, reasons and notes"
    duty = "restoring_files"

    def is_on_receipt(self, erasure: Erasure) -> bool:
        return bool(erasure.blanked_ids)

    def unreached(self, erasure: Erasure) -> Iterator[Copy]:
        backups = KeyBackup.objects.filter(created_at__range=(erasure.oldest_at, erasure.created_at))
        if erasure.blanked_ids and backups.exists():
            yield Copy(
                "The blanked texts in earlier data backups",
                "They have no key of their own, so those backups still hold them. A restore blanks them again. "
                "Delete the backups, or confirm when they will be deleted.",
            )
