"""Every place that can hold a run's content. The data map, traces and erasures know of no other."""

from apps.compliance.stores import files, keeping, outside, records, remote
from apps.compliance.stores.interface import Store

KEYS, TRANSCRIPT, WORKSPACE, BACKUPS = keeping.Keys(), records.Transcript(), files.Workspace(), keeping.Backups()

# In the order in which people read them
STORES: tuple[Store, ...] = (
    TRANSCRIPT,
    records.ToolCalls(),
    records.Approvals(),
    records.Network(),
    files.Uploads(),
    files.Snapshots(),
    files.Artifacts(),
    records.AuditDetails(),
    records.Traces(),
    KEYS,
    outside.Forks(),
    WORKSPACE,
    outside.ServerFolders(),
    outside.Exports(),
    outside.ModelProvider(),
    outside.DrivingProgram(),
    outside.ContactedHosts(),
    outside.Webhooks(),
    remote.RemoteSandbox(),
    BACKUPS,
    outside.ProjectStores(),
)
BY_NAME = {store.name: store for store in STORES}
# The key goes first, and the run's own row after all that points to it.
ERASING_ORDER = sorted(
    (store for store in STORES if store.is_erased), key=lambda store: {KEYS: 0, TRANSCRIPT: 2, BACKUPS: 3}.get(store, 1)
)
