"""An audit entry as an event of the Open Cybersecurity Schema Framework (OCSF), version 1.8."""

import ipaddress
from enum import Enum
from typing import Any, NamedTuple

from apps.audit.log import SYSTEM
from apps.exports.audit_words.catalog import DOWNLOADS
from apps.exports.audit_words.rows import MODEL_ACTOR_ID, Row
from apps.policy.actions import Action, ActionKind

Json = dict[str, Any]

VERSION = "1.8.0"
PRODUCT = "Sandgate"
OTHER = 99
CATEGORIES = {1: "System Activity", 3: "Identity & Access Management", 4: "Network Activity", 6: "Application Activity"}


class Term(NamedTuple):
    """A value of one of OCSF's enumerations."""

    id: int
    name: str


class EventClass(Enum):
    PROCESS = Term(1007, "Process Activity")
    ACCOUNT = Term(3001, "Account Change")
    AUTHENTICATION = Term(3002, "Authentication")
    USER_ACCESS = Term(3005, "User Access Management")
    NETWORK = Term(4001, "Network Activity")
    HTTP = Term(4002, "HTTP Activity")
    API = Term(6003, "API Activity")


class Classified(NamedTuple):
    event_class: EventClass
    activity: Term
    fields: Json  # those that only its class has


ABOUT_USERS = {
    "user.signed_in": (EventClass.AUTHENTICATION, Term(1, "Logon")),
    "user.sign_in_failed": (EventClass.AUTHENTICATION, Term(1, "Logon")),
    "user.created": (EventClass.ACCOUNT, Term(1, "Create")),
    "user.reactivated": (EventClass.ACCOUNT, Term(2, "Enable")),
    "user.password_set": (EventClass.ACCOUNT, Term(3, "Password Change")),
    "user.link_issued": (EventClass.ACCOUNT, Term(4, "Password Reset")),
    "user.deactivated": (EventClass.ACCOUNT, Term(5, "Disable")),
    "user.second_factor_added": (EventClass.ACCOUNT, Term(10, "MFA Factor Enable")),
    "user.second_factor_removed": (EventClass.ACCOUNT, Term(11, "MFA Factor Disable")),
    "member.roles_set": (EventClass.USER_ACCESS, Term(1, "Assign Privileges")),
    "member.removed": (EventClass.USER_ACCESS, Term(2, "Revoke Privileges")),
}
NETWORK_ACTIVITIES = {
    "action.allowed": Term(1, "Open"),
    "action.denied": Term(5, "Refuse"),
    "connection.refused": Term(5, "Refuse"),
    "connection.failed": Term(4, "Fail"),
}
HTTP_METHODS = {
    "CONNECT": 1,
    "DELETE": 2,
    "GET": 3,
    "HEAD": 4,
    "OPTIONS": 5,
    "POST": 6,
    "PUT": 7,
    "TRACE": 8,
    "PATCH": 9,
}
# By the last part of an action's name
API_ACTIVITIES = {
    **dict.fromkeys(("created", "added", "uploaded", "placed"), Term(1, "Create")),
    **dict.fromkeys(("downloaded", "downloaded_for_review", "previewed", "exported"), Term(2, "Read")),
    **dict.fromkeys(("updated", "changed", "configured", "rotated", "token_replaced", "set"), Term(3, "Update")),
    **dict.fromkeys(("deleted", "removed", "revoked", "erased", "forgotten"), Term(4, "Delete")),
}
READS = ("run.opened", "preview.opened", *DOWNLOADS)

ALLOWED = Term(1, "Allowed")
DENIED = Term(2, "Denied")
BLOCKED = Term(2, "Blocked")
# The `action` and the `disposition` of OCSF's profile for security controls
RULINGS = {
    "action.allowed": (ALLOWED, ALLOWED),
    "grant.used": (ALLOWED, ALLOWED),
    "action.asked": (Term(3, "Observed"), Term(14, "Delayed")),
    "action.denied": (DENIED, BLOCKED),
    "connection.refused": (DENIED, BLOCKED),
    "request.refused": (DENIED, BLOCKED),
    "approval.approved": (ALLOWED, Term(8, "Approved")),
    "approval.denied": (DENIED, Term(25, "Rejected")),
    "approval.expired": (DENIED, BLOCKED),
}
FAILURES = ("failed", "sign_in_failed", "refused", "interrupted", "incomplete")
UNFINISHED = ("action.denied", "tool_call.denied", "tool_call.cancelled")


def ocsf_event(row: Row) -> Json:
    entry = row.entry
    event_class, activity, fields = _classify(row)
    class_uid, class_name = event_class.value
    status = _status(row)
    severity = Term(2, "Low") if status.name == "Failure" or entry.exception else Term(1, "Informational")
    event = {
        "time": int(entry.time.timestamp()) * 1000 + entry.time.microsecond // 1000,
        "category_uid": class_uid // 1000,
        "category_name": CATEGORIES[class_uid // 1000],
        "class_uid": class_uid,
        "class_name": class_name,
        "activity_id": activity.id,
        "activity_name": activity.name,
        "type_uid": class_uid * 100 + activity.id,
        "severity_id": severity.id,
        "severity": severity.name,
        "status_id": status.id,
        "status": status.name,
        "message": row.description,
        "actor": _actor(row),
        "device": {"type_id": 0, "name": PRODUCT},
        "metadata": _metadata(row),
        **fields,
        "unmapped": {
            "run_id": entry.run_id,
            "subject_id": entry.subject_id,
            "exception": entry.exception,
            "commitment": entry.commitment,
            "details": row.details,
            "reason": row.reason,
        },
    }
    if row.result:
        event["status_detail"] = row.result
    if entry.action in RULINGS:
        action, disposition = RULINGS[entry.action]
        event.update(action_id=action.id, action=action.name)
        event.update(disposition_id=disposition.id, disposition=disposition.name)
    return event


def _metadata(row: Row) -> Json:
    entry = row.entry
    metadata = {
        "version": VERSION,
        "product": {"name": PRODUCT, "vendor_name": PRODUCT},
        "profiles": ["host", "security_control"],
        "log_name": "audit",
        "uid": entry.id,
        "event_code": entry.action,
        "tenant_uid": entry.project_id,
    }
    if entry.run_id:
        metadata["correlation_uid"] = entry.run_id
    return metadata


def _actor(row: Row) -> Json:
    entry = row.entry
    if entry.actor_id == SYSTEM.id:
        return {"app_name": PRODUCT}
    if entry.actor_id == MODEL_ACTOR_ID:
        return {"app_name": entry.actor_name}
    return {"user": {"uid": entry.actor_id, "name": entry.actor_name}}


def _status(row: Row) -> Term:
    """Return whether what the entry records succeeded. A reviewer's denial did, but a denied command didn't."""
    name = row.entry.action
    has_bad_exit = name.startswith("tool_call.") and (row.details or {}).get("exit_code")
    if name.rpartition(".")[2] in FAILURES or name in UNFINISHED or has_bad_exit:
        return Term(2, "Failure")
    return Term(1, "Success")


def _classify(row: Row) -> Classified:
    name = row.entry.action
    if name in ABOUT_USERS:
        return _about_user(row)
    action = row.action
    if action and name.startswith(("action.", "tool_call.", "process.", "connection.", "request.")):
        if action.kind in (ActionKind.COMMAND, ActionKind.SETUP) and action.command:
            return _process(row, action)
        if action.kind is ActionKind.NETWORK and action.host and not action.credential:
            activity = NETWORK_ACTIVITIES.get(name, Term(OTHER, name))
            return Classified(EventClass.NETWORK, activity, {"dst_endpoint": _endpoint(action)})
        if action.kind is ActionKind.REQUEST:
            return _http(action)
    return _api_call(row)


def _about_user(row: Row) -> Classified:
    event_class, activity = ABOUT_USERS[row.entry.action]
    details = row.details or {}
    fields: Json = {"user": {"uid": row.entry.subject_id}}
    if "name" in details:
        fields["user"]["name"] = details["name"]
    if event_class is EventClass.AUTHENTICATION:
        fields["service"] = {"name": PRODUCT}
    if event_class is EventClass.USER_ACCESS:
        fields["privileges"] = details.get("roles", ["membership"])
    return Classified(event_class, activity, fields)


def _process(row: Row, action: Action) -> Classified:
    entry = row.entry
    fields: Json = {"process": {"uid": entry.subject_id or entry.id, "cmd_line": action.command}}
    exit_code = (row.details or {}).get("exit_code")
    activity = Term(OTHER, entry.action)  # a verdict, or a call of which no process is known to have ended
    if entry.action == "tool_call.started":
        activity = Term(1, "Launch")
    elif exit_code is not None or entry.action == "process.killed":
        activity = Term(2, "Terminate")
    if exit_code is not None:
        fields["exit_code"] = exit_code
    return Classified(EventClass.PROCESS, activity, fields)


def _http(action: Action) -> Classified:
    method = action.method or ""
    path, _, query = (action.path or "/").partition("?")
    request: Json = {"url": {"hostname": action.host, "port": action.port, "path": path, "query_string": query}}
    activity = Term(OTHER, method)
    if method in HTTP_METHODS:
        activity = Term(HTTP_METHODS[method], method.capitalize())
        request["http_method"] = method
    return Classified(EventClass.HTTP, activity, {"http_request": request, "dst_endpoint": _endpoint(action)})


def _endpoint(action: Action) -> Json:
    endpoint: Json = {"ip" if _is_address(action.host or "") else "hostname": action.host}
    if action.port:
        endpoint["port"] = action.port
    return endpoint


def _is_address(host: str) -> bool:
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return False
    return True


def _api_call(row: Row) -> Classified:
    entry = row.entry
    activity = API_ACTIVITIES.get(entry.action.rpartition(".")[2], Term(OTHER, entry.action))
    if entry.action in READS:
        activity = Term(2, "Read")
    fields: Json = {
        "api": {"operation": entry.action, "service": {"name": PRODUCT}},
        "src_endpoint": {"svc_name": PRODUCT},  # OCSF requires one, and the log has no client's address
    }
    if resource_ids := [each for each in (entry.subject_id, entry.run_id) if each]:
        fields["resources"] = [{"uid": each} for each in resource_ids]
    return Classified(EventClass.API, activity, fields)
