"""The words for every audit action, in the groups that the filter offers. A test fails for one that lacks them."""

from typing import NamedTuple


class Phrase(NamedTuple):
    label: str  # what the actor did, or what happened
    about: str = ""  # names its object. Each `{name}` is one of the entry's details
    of_action: str = ""  # stands in for `label` if the gate's action is known, with `{}` for "a command" or the like


class Group(NamedTuple):
    label: str
    phrases: dict[str, Phrase]


DECISIONS = {
    "approval.approved": Phrase("Approved a request", of_action="Approved {}"),
    "approval.partly_approved": Phrase(
        "Approved a request that needed another reviewer too", of_action="Approved {}, as one of several reviewers"
    ),
    "approval.denied": Phrase("Denied a request", of_action="Denied {}"),
    "grant.created": Phrase("Made a grant", "{covers}"),
    "grant.used": Phrase("Allowed an action under a grant", of_action="Allowed {} under a grant"),
    "grant.revoked": Phrase("Revoked a grant"),
}
REQUESTS = {
    "approval.requested": Phrase("Asked for approval", of_action="Asked for approval of {}"),
    "approval.advised": Phrase("Gave advice on a request", of_action="Gave advice on {}"),
    "approval.used": Phrase("Used an approval", of_action="Used the approval of {}"),
    "approval.expired": Phrase("A request expired", of_action="The request for {} expired"),
    "approval.stale": Phrase("A request went stale", of_action="The request for {} went stale"),
    "approval.cancelled": Phrase("Cancelled a request", of_action="Cancelled the request for {}"),
}
VERDICTS = {
    "action.allowed": Phrase("The gate allowed an action", of_action="The gate allowed {}"),
    "action.asked": Phrase("The gate held an action for review", of_action="The gate held {} for review"),
    "action.denied": Phrase("The gate denied an action", of_action="The gate denied {}"),
}
CALLS = {
    "tool_call.started": Phrase("Started a tool call", of_action="Started {}"),
    "tool_call.completed": Phrase("Finished a tool call", of_action="Finished {}"),
    "tool_call.failed": Phrase("A tool call failed", of_action="Could not finish {}"),
    "tool_call.denied": Phrase("Did not run a tool call", of_action="Did not run {}"),
    "tool_call.cancelled": Phrase("Cancelled a tool call", of_action="Cancelled {}"),
    "tool_call.interrupted": Phrase("Lost track of a tool call", of_action="Lost track of {}"),
    "process.killed": Phrase("Killed a process", "{command}"),
}
NETWORK = {
    "connection.refused": Phrase("Refused a connection", of_action="Refused {}"),
    "connection.failed": Phrase("A connection failed", of_action="Could not make {}"),
    "request.refused": Phrase("Refused an HTTP request or a push", of_action="Refused {}"),
    "request.failed": Phrase("An HTTP request or a push failed", of_action="Could not send {}"),
    "credential.used": Phrase("Sent a credential to a host", "{host}"),
    "preview.opened": Phrase("Opened a preview in a browser"),
    "preview.closed": Phrase("Closed a preview's port"),
    "pull_request.pushing": Phrase("Began to push a pull request's commit"),
    "pull_request.opened": Phrase("Opened a pull request", "{url}"),
    "pull_request.updated": Phrase("Updated a pull request", "{url}"),
    "pull_request.failed": Phrase("Could not send a pull request"),
    "pull_request.retried": Phrase("Tried a pull request again"),
    "pull_request.cancelled": Phrase("Cancelled a pull request"),
}
RUNS = {
    "run.created": Phrase("Started a run"),
    "run.admitted": Phrase("Admitted a run to a backend", "{backend}"),
    "run.opened": Phrase("Looked at a run"),
    "run.updated": Phrase("Changed a run's settings"),
    "run.message_sent": Phrase("Sent a run a message"),
    "run.result_sent": Phrase("Sent a function's result", of_action="Sent the result of {}"),
    "run.entries_added": Phrase("Added to a run's transcript", "{count} entries"),
    "run.released": Phrase("Released a run from its program"),
    "run.forked": Phrase("Forked a run"),
    "run.forked_from": Phrase("Made a run as a fork of another"),
    "run.started_again": Phrase("Started a failed run again"),
    "run.started_again_from": Phrase("Made a run in place of a failed one"),
    "run.moved": Phrase("Moved a run to another worker"),
    "run.expired": Phrase("A run expired"),
    "turn.completed": Phrase("Finished a turn"),
    "turn.failed": Phrase("A turn failed"),
    "turn.cancelled": Phrase("Cancelled a turn"),
    "turn.retried": Phrase("Tried a turn again"),
    "turn.requeued": Phrase("Put a turn back in the queue"),
    "executor.connected": Phrase("An executor connected"),
    "executor.credential_issued": Phrase("Issued an executor's credential"),
    "executor.credential_revoked": Phrase("Revoked an executor's credential"),
}
STOPS = {
    "run.stop_requested": Phrase("Told a run to stop"),
    "run.stopped": Phrase("Confirmed that a run had stopped"),
    "run.paused": Phrase("Paused a run"),
    "run.resumed": Phrase("Resumed a run"),
    "everything.stopped": Phrase("Stopped everything"),
    "everything.lifted": Phrase("Lifted the stop on everything"),
}
FILES = {
    "file.uploaded": Phrase("Uploaded a file"),
    "file.deleted": Phrase("Deleted an upload"),
    "file.written": Phrase("Wrote a file into a workspace", "{path}"),
    "file.restored": Phrase("Restored a file from a snapshot", "{path}"),
    "artifact.deleted": Phrase("Deleted an artifact"),
    "changes.submitted": Phrase("Put a run's changes up for review", "{root}"),
    "workspace.suspended": Phrase("Saved an idle workspace"),
    "workspace.discarded": Phrase("Discarded a workspace"),
    "workspace.restored": Phrase("Restored a workspace"),
    "workspace.reset": Phrase("Reset a workspace"),
}
DOWNLOADS = {
    "artifact.downloaded": Phrase("Downloaded an artifact"),
    "artifact.downloaded_for_review": Phrase("Downloaded an artifact to review it"),
    "artifact.previewed": Phrase("Previewed an artifact to review it"),
    "output.downloaded": Phrase("Downloaded a command's output", of_action="Downloaded the output of {}"),
    "workspace.file_opened": Phrase("Opened a workspace's file on the Files tab", "{path}"),
    "workspace.file_downloaded": Phrase("Downloaded a workspace's file", "{path}"),
    "workspace.saved_file_downloaded": Phrase("Downloaded a saved version of a workspace's file", "{path}"),
    "workspace.patch_downloaded": Phrase("Downloaded a run's changes as a patch"),
    "workspace.downloaded": Phrase("Downloaded a whole workspace"),
    "file.downloaded": Phrase("Downloaded an upload"),
    "evidence.downloaded": Phrase("Downloaded a run's evidence bundle"),
    "audit.exported": Phrase("Exported the audit log"),
}
COMPLIANCE = {
    "request.opened": Phrase("Opened a deletion request", "owned by {owner}, due on {due_on}"),
    "request.changed": Phrase("Changed a deletion request", "owned by {owner}, due on {due_on}"),
    "request.cleared": Phrase("Cleared what a deletion request's traces could not search"),
    "request.closed": Phrase("Closed a deletion request"),
    "trace.started": Phrase("Started a trace"),
    "trace.finished": Phrase("Finished a trace"),
    "trace.forgotten": Phrase("Forgot a trace's values"),
    "hold.placed": Phrase("Placed a legal hold"),
    "hold.released": Phrase("Released a legal hold"),
    "erasure.requested": Phrase("Asked for an erasure"),
    "erasure.complete": Phrase("Completed an erasure"),
    "erasure.incomplete": Phrase("Could not complete an erasure", "failed in {failed}"),
    "erasure.signed_off": Phrase("Signed off an outside copy"),
    "run.erased": Phrase("Erased a run"),
    "store.added": Phrase("Listed an outside store", "{name}"),
    "store.removed": Phrase("Took an outside store off the list"),
    "retention.changed": Phrase("Changed retention", "{settings}"),
    "retention.ended_by_restore": Phrase("Turned retention off after a restore", "it was {days} days"),
    "residency.changed": Phrase("Changed residency", "{settings}"),
    "owners.changed": Phrase("Changed who owns each duty", "{settings}"),
}
PEOPLE = {
    "user.signed_in": Phrase("Signed in"),
    "user.sign_in_failed": Phrase("Refused a sign-in", "{name}"),
    "user.created": Phrase("Created an account", "{name}"),
    "user.link_issued": Phrase("Issued a link that sets a password", "{name}"),
    "user.password_set": Phrase("Set a password", "{name}"),
    "user.second_factor_added": Phrase("Added a second factor", "{name}"),
    "user.second_factor_removed": Phrase("Removed a second factor", "{name}"),
    "user.deactivated": Phrase("Deactivated an account", "{name}"),
    "user.reactivated": Phrase("Reactivated an account", "{name}"),
    "user.left_alone": Phrase("Left one person able to approve their own runs", "{name}"),
    "member.roles_set": Phrase("Set a member's roles", "{name} ({roles})"),
    "member.removed": Phrase("Removed a member", "{name}"),
    "token.created": Phrase("Created a token", "for {owner}"),
    "token.revoked": Phrase("Revoked a token"),
}
SECRETS = {
    "vault.created": Phrase("Created a vault", "{name}"),
    "vault.updated": Phrase("Changed a vault", "{name}"),
    "vault.deleted": Phrase("Deleted a vault", "{name}"),
    "credential.created": Phrase("Added a credential", "{name}"),
    "credential.updated": Phrase("Changed a credential", "{name}"),
    "credential.rotated": Phrase("Replaced a credential's secret", "{name}"),
    "credential.renewed": Phrase("Renewed a credential's token"),
    "credential.revoked": Phrase("Revoked a credential", "{name}"),
}
POLICY = {
    "policy.saved": Phrase("Saved the policy", "version {version}"),
    "policy.proposed": Phrase("Proposed a change of policy"),
    "policy.proposal_approved": Phrase("Approved a change of policy"),
    "policy.proposal_denied": Phrase("Denied a change of policy"),
    "backend.configured": Phrase("Changed a backend's settings", "{backend}"),
    "backend.check_requested": Phrase("Asked for a check of a backend", "{backend}"),
    "backend.checked": Phrase("Checked a backend", "{backend}, which passed {passed} checks"),
    "waiver.granted": Phrase("Waived a backend's control", "{control} on {backend}"),
    "waiver.withdrawn": Phrase("Withdrew a waiver", "{control} on {backend}"),
}
SETTINGS = {
    "project.created": Phrase("Created a project", "{slug}"),
    "model.connected": Phrase("Connected a model endpoint", "{address}"),
    "model.disconnected": Phrase("Disconnected a model endpoint", "{address}"),
    "model.listed": Phrase("Tested and listed a model", "{model}"),
    "model.unlisted": Phrase("Took a model off the list", "{model}"),
    "model.others_routed": Phrase("Chose where unlisted models go", "{address}"),
    "model.blocked": Phrase("The model's provider blocked a request for safety", "{cause}"),
    "tested_model.changed": Phrase("Tested a model", "{settings}"),
    "limits.changed": Phrase("Changed the limits", "{settings}"),
    "rates.changed": Phrase("Changed the rates", "{settings}"),
    "thresholds.changed": Phrase("Changed the alerts' thresholds", "{settings}"),
    "price.set": Phrase("Set a model's price", "{price}"),
    "price.removed": Phrase("Removed a model's price"),
    "agent.saved": Phrase("Saved an agent"),
    "agent.updated": Phrase("Changed a saved agent"),
    "agent.deleted": Phrase("Deleted a saved agent"),
    "template.created": Phrase("Created a template"),
    "template.updated": Phrase("Changed a template"),
    "template.deleted": Phrase("Deleted a template"),
    "folder_root.added": Phrase("Let runs use a folder", "{path}"),
    "folder_root.removed": Phrase("Took a folder away from runs", "{path}"),
    "toolchain.added": Phrase("Added a toolchain", "{path}"),
    "toolchain.removed": Phrase("Removed a toolchain", "{path}"),
    "forge.connected": Phrase("Connected a forge", "{address} as {account}"),
    "forge.token_replaced": Phrase("Replaced a forge's token", "{address} as {account}"),
    "forge.disconnected": Phrase("Disconnected a forge", "{address}"),
    "channel.added": Phrase("Added a notification channel", "{service}"),
    "channel.removed": Phrase("Removed a notification channel"),
    "webhook.added": Phrase("Added a webhook", "{host}"),
    "webhook.updated": Phrase("Changed a webhook", "{host}"),
    "webhook.rotated": Phrase("Replaced a webhook's secret", "{host}"),
    "webhook.removed": Phrase("Removed a webhook", "{host}"),
}
OPERATIONS = {
    "alert.acknowledged": Phrase("Acknowledged an alert"),
    "worker.draining": Phrase("Began to drain a worker", "{name}"),
    "worker.serving": Phrase("Put a worker back in service", "{name}"),
    "worker.removed": Phrase("Removed a worker", "{name}"),
    "backup.started": Phrase("Started a backup"),
    "backup.restored": Phrase("Restored a backup"),
    "backup.keys_pruned": Phrase("Deleted an old backup's keys"),
}

# Programs filter by these names.
GROUPS = {
    "decisions": Group("Approvals, denials and grants", DECISIONS),
    "requests": Group("Requests for approval", REQUESTS),
    "verdicts": Group("Verdicts of the gate", VERDICTS),
    "calls": Group("Commands and other tool calls", CALLS),
    "network": Group("Connections, previews and pull requests", NETWORK),
    "runs": Group("Runs and turns", RUNS),
    "stops": Group("Stops and pauses", STOPS),
    "files": Group("Files and workspaces", FILES),
    "downloads": Group("Downloads and exports", DOWNLOADS),
    "compliance": Group("Compliance", COMPLIANCE),
    "people": Group("People, sign-ins and tokens", PEOPLE),
    "secrets": Group("Vaults and credentials", SECRETS),
    "policy": Group("Policy and backends", POLICY),
    "settings": Group("Other settings", SETTINGS),
    "operations": Group("Alerts, workers and backups", OPERATIONS),
}
PHRASES = {action: phrase for group in GROUPS.values() for action, phrase in group.phrases.items()}

EXCEPTIONS = {
    "self_approval.tour": "Own run, in the tour",
    "self_approval.only_person": "Own run, as the only person",
    "self_approval.owner_approves": "Own run, as the policy allows",
    "self_approval.now_possible": "Can now approve own runs",
}
