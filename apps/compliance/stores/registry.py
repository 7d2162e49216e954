"""Every place that can hold a run's content. The data map, traces and erasures know of no other."""

from apps.compliance.stores import (
    backups,
    exports,
    files,
    keys,
    outside,
    outside_runs,
    pull_requests,
    records,
    remote,
    workspace,
)
from apps.compliance.stores.interface import Store

KEYS = keys.Keys()
TRANSCRIPT = records.Transcript()
WORKSPACE = workspace.Workspace()
EXPORTS = exports.Exports()
BACKUPS = backups.Backups()
NOTES = outside_runs.Notes()  # it holds nothing of a run, so it is on receipts but on no data map

# In the order in which people read them
STORES: tuple[Store, ...] = (
    TRANSCRIPT,
    records.ToolCalls(),
    pull_requests.PullRequests(),
    records.Approvals(),
    records.Network(),
    files.Uploads(),
    outside_runs.SavedAgents(),
    files.Snapshots(),
    files.Artifacts(),
    records.AuditDetails(),
    records.Traces(),
    KEYS,
    outside.Forks(),
    WORKSPACE,
    outside.ServerFolders(),
    EXPORTS,
    outside.ModelProvider(),
    outside.DrivingProgram(),
    outside.ContactedHosts(),
    pull_requests.Forges(),
    outside.Webhooks(),
    remote.RemoteSandbox(),
    BACKUPS,
    outside.ProjectStores(),
)
STORES_BY_NAME = {store.name: store for store in (*STORES, NOTES)}
# The key goes first, and the run's own row, which is in the transcript, after all that points to it.
ERASING_ORDER: list[Store] = [
    KEYS,
    *(store for store in STORES if store.is_erased and store not in (KEYS, TRANSCRIPT, BACKUPS)),
    NOTES,
    TRANSCRIPT,
    BACKUPS,
]
