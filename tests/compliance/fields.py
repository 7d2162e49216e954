"""The fields that can hold text and that no trace searches, each with the reason. Anything else must be searched."""

ACCOUNT_NAMES = """compliance.DeletionRequest.actor_name compliance.DeletionRequest.closed_by
    compliance.Trace.actor_name compliance.Clearing.actor_name compliance.Hold.actor_name compliance.Erasure.actor_name
    compliance.OutsideCopy.signed_off_by operations.Alert.acknowledged_by approvals.Grant.revoked_by
    backends.Report.requested_by runs.Halt.actor_name environments.FolderRoot.added_by environments.Toolchain.added_by
    policy.PolicyVersion.author policy.PolicyVersion.seconded_by policy.Proposal.author policy.Proposal.decided_by
    audit.Entry.actor_name"""
# A trace must neither show nor confirm these. A channel's and a webhook's address can have a secret in them.
SECRETS = """vault.Credential.sealed_secrets forges.Forge.sealed_token llm.ProjectEndpoint.sealed_api_key
    notifications.Channel.sealed_url notifications.Webhook.sealed_url notifications.Webhook.sealed_secrets
    accounts.User.password accounts.ApiToken.secret_hash accounts.ApiToken.secret_end accounts.SignInLink.secret_hash
    backends.Executor.credential_hash account.EmailConfirmation.key mfa.Authenticator.data
    socialaccount.SocialToken.token socialaccount.SocialToken.token_secret sessions.Session.session_key
    sessions.Session.session_data"""
# Sandgate chooses these words, or takes them from a fixed list.
SANDGATES_WORDS = """compliance.Hit.store compliance.Hit.match compliance.OutsideCopy.store operations.Alert.message
    notifications.Channel.service notifications.Webhook.event_types notifications.Webhook.sealed_failure
    approvals.Approval.kind backends.ProjectBackend.name backends.Waiver.backend backends.RemoteCopy.backend
    backends.RemoteCopy.problem backends.Report.backend backends.Report.checks backends.Report.isolation
    backends.Contestant.outcome runs.Run.sandbox_mode runs.Run.approval_policy runs.Run.backend runs.Run.isolation
    runs.Run.limits_by runs.Run.container_size runs.Run.persistence runs.Run.pause_cause runs.Run.trouble
    runs.Turn.error_code runs.Happening.type project_settings.ProjectDocument.name environments.Upload.purpose
    accounts.Membership.roles audit.Entry.action audit.Entry.exception execution.Host.version execution.Host.offers
    socialaccount.SocialAccount.provider auth.Permission.name auth.Permission.codename
    contenttypes.ContentType.app_label contenttypes.ContentType.model"""
IDS_AND_DIGESTS = """compliance.Trace.passed_over_digest compliance.Trace.value_digests compliance.Clearing.counts
    compliance.Hit.cause compliance.Hit.fingerprint notifications.Delivery.event runs.Happening.data
    approvals.Approval.digest approvals.Decision.digest backends.RemoteCopy.reference runs.Run.forked_from
    runs.Run.last_calls_digest runs.Submission.key_digest runs.Submission.body_digest runs.Artifact.version
    runs.Artifact.content_version audit.Entry.commitment audit.Leaf.hashes audit.Checkpoint.note
    runs.Run.model_memory"""
# The setting is searched, and so is the audit entry of each of its earlier values.
COPIES_OF_SETTINGS = """backends.RemoteCopy.options backends.Report.options runs.Run.backend_options
    runs.Run.model_recipients runs.ToolCall.rate_rule"""
# Whoever runs the server sets these on its machines. They belong to no project.
SERVER_SETTINGS = "backups.KeyBackup.folder execution.Host.name execution.Host.region"
# A trace's values have a key that is destroyed within 30 days, and a hit goes with what it is in.
TRACES_OWN = """compliance.Trace.sealed_values compliance.Trace.sealed_metadata compliance.Hit.sealed_found
    compliance.Hit.sealed_gap"""
ONLY_A_BROWSER_HAS_THE_KEY = "dashboard.FormRecord.content"
EMPTY_TABLES = """auth.Group.name socialaccount.SocialApp.provider socialaccount.SocialApp.name
    socialaccount.SocialApp.secret socialaccount.SocialApp.key socialaccount.SocialApp.settings"""

NOT_SEARCHED = {
    field
    for group in (
        ACCOUNT_NAMES,  # the account is searched, and its hit says that its name stays on these
        SECRETS,
        SANDGATES_WORDS,
        IDS_AND_DIGESTS,
        COPIES_OF_SETTINGS,
        SERVER_SETTINGS,
        TRACES_OWN,
        ONLY_A_BROWSER_HAS_THE_KEY,
        EMPTY_TABLES,
    )
    for field in group.split()
}
# A holder searches these as part of another model's record.
SEARCHED_WITH_ANOTHER = {
    "compliance.OutsideCopy.label",
    "compliance.OutsideCopy.owner",
    "compliance.OutsideCopy.advice",
    "project_settings.ProjectDocument.content",
    "account.EmailAddress.email",
    "socialaccount.SocialAccount.uid",
    "socialaccount.SocialAccount.extra_data",
}
