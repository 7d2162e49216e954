"""Finding every action that the source can write to the audit log."""

import ast
from pathlib import Path

from django.urls import get_resolver

import apps
from apps.approvals.gate import AUDIT_ACTIONS
from apps.approvals.models import ApprovalStatus
from apps.audit.log import ERASED
from apps.compliance.models import ErasureStatus
from apps.exports.workspace import DOWNLOAD_ACTIONS
from apps.project_settings.documents import Document
from apps.runs.models import OPEN_CALL_STATUSES, CallStatus


def computed_actions():
    """What each expression can stand for, where the source has no plain string."""
    assert get_resolver().url_patterns  # this imports every kind of document
    return {
        "audit.ERASED": [ERASED],
        "AUDIT_ACTIONS[ruling.verdict]": AUDIT_ACTIONS.values(),
        "DOWNLOAD_ACTIONS[name]": DOWNLOAD_ACTIONS.values(),
        "f'approval.{status}'": [f"approval.{each}" for each in ApprovalStatus if each != ApprovalStatus.PENDING],
        "f'tool_call.{status}'": [f"tool_call.{each}" for each in CallStatus if each not in OPEN_CALL_STATUSES],
        "f'erasure.{status}'": [f"erasure.{each}" for each in ErasureStatus if each != ErasureStatus.RUNNING],
        "f'turn.{turn.status}'": ["turn.completed", "turn.failed", "turn.cancelled"],
        "f'connection.{row.verdict}'": ["connection.refused", "connection.failed"],
        "f'request.{row.verdict}'": ["request.refused", "request.failed"],
        "f'policy.proposal_{proposal.status}'": ["policy.proposal_approved", "policy.proposal_denied"],
        "f'{self.name}.changed'": [f"{each.name}.changed" for each in Document.__subclasses__()],
    }


def recorded_actions():
    """Start from `audit.record` and `RunWriter.audit`, and follow each function that hands them its parameter."""
    calls = list(_calls())
    computed = computed_actions()
    actions = set()
    # a function's name, its file if it is private, and the action's position
    recorders = [("audit.record", None, 0), ("audit", None, 0)]
    for name, private_to, position in recorders:
        for path, function, called, call in calls:
            if not called.endswith(f".{name}") or private_to not in (None, path):
                continue
            parameters = [each.arg for each in function.args.args if each.arg != "self"]
            for value in _possible_values(call.args[position], function):
                source = ast.unparse(value)
                if isinstance(value, ast.Constant):
                    actions.add(value.value)
                elif source in parameters:
                    recorder = (function.name, path if function.name[0] == "_" else None, parameters.index(source))
                    if recorder not in recorders:
                        recorders.append(recorder)
                else:
                    assert source in computed, f"Say in computed_actions what {source} in {path} can be"
                    actions.update(computed[source])
    return actions


def _calls():
    for path in Path(apps.__file__).parent.rglob("*.py"):
        for function in ast.walk(ast.parse(path.read_text())):
            if isinstance(function, ast.FunctionDef | ast.AsyncFunctionDef):
                for call in ast.walk(function):
                    if isinstance(call, ast.Call) and isinstance(call.func, ast.Name | ast.Attribute):
                        yield path, function, f".{ast.unparse(call.func)}", call


def _possible_values(node, function):
    if isinstance(node, ast.IfExp):
        return _possible_values(node.body, function) + _possible_values(node.orelse, function)
    assigned = []
    if isinstance(node, ast.Name):
        for statement in ast.walk(function):
            if isinstance(statement, ast.Assign) and ast.unparse(statement.targets[0]) == node.id:
                assigned += _possible_values(statement.value, function)
    return assigned or [node]
