"""The audit log, its checkpoints and its proofs."""

from django.http import HttpResponse, StreamingHttpResponse
from ninja import Query, Router

from apps.accounts.access import readable_audit
from apps.accounts.tokens import TokenRequest
from apps.audit import tree
from apps.audit.verification import verify
from apps.control_api.compliance_schemas import CheckpointOut, OlderCheckpoints, VerificationOut
from apps.control_api.listing import ControlQuery
from apps.control_api.schemas import AuditOut, Listing
from apps.core.api import refuse_other_filters
from apps.core.paging import paginate
from apps.exports import audit_export, audit_log
from apps.exports.audit_filters import AuditFilters
from apps.exports.audit_words.rows import rows_for

router = Router()


@router.get("/audit", response=Listing[AuditOut])
def list_audit(request: TokenRequest, query: Query[ControlQuery], filters: Query[AuditFilters]) -> Listing[AuditOut]:
    """Oldest first."""
    refuse_other_filters(request.GET, *AuditFilters.model_fields)
    page = paginate(filters.entries(request.auth), limit=query.limit, after=query.after)
    return Listing(data=[AuditOut.of(row) for row in rows_for(page.rows)], has_more=page.has_more)


@router.get("/audit/export")
def export_audit(request: TokenRequest, filters: Query[AuditFilters], format: str = "jsonl") -> StreamingHttpResponse:
    """`format` is `jsonl`, `csv` or `ocsf`. `sandgate verify` checks the file offline."""
    refuse_other_filters(request.GET, "format", *AuditFilters.model_fields)
    return audit_export.export_response(access=request.auth, filters=filters, format_name=format)


@router.get("/audit/checkpoint", response=CheckpointOut)
def read_checkpoint(request: TokenRequest) -> CheckpointOut:
    """It covers every entry so far. Keep it somewhere else."""
    readable_audit(request.auth)  # refuses anyone who may not read the log
    checkpoint = audit_log.checkpoint_now()
    return CheckpointOut(size=checkpoint.size, note=checkpoint.note, key=str(tree.signer().verifier))


@router.post("/audit/verify", response=VerificationOut)
def verify_audit(request: TokenRequest, body: OlderCheckpoints) -> VerificationOut:
    readable_audit(request.auth)  # refuses anyone who may not read the log
    report = verify(body.checkpoints)
    return VerificationOut(verifies=not report.problem, entries=report.entries, problem=report.problem or None)


@router.get("/runs/{run_id}/evidence")
def evidence_bundle(request: TokenRequest, run_id: str) -> HttpResponse:
    """`sandgate verify` checks it offline. It exists for an erased run too."""
    return audit_log.bundle_response(access=request.auth, run_id=run_id)
