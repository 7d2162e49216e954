"""Measuring what each project keeps in Postgres for its runs."""

from django.db import connection
from django.utils import timezone

from apps.budgets.meter import TABLE
from apps.runs.models import Run
from apps.sealing.models import BlobChunk

MIN_BYTES_FOR_OWN_ROW = 2**20  # smaller runs share one row, or each would add a row a day for ever
RECORD_STORED_BYTES = f"""
    INSERT INTO {TABLE} (project_id, day, run_id, stored_bytes)
    SELECT project_id, %s, CASE WHEN size >= %s THEN id ELSE '' END AS owner, sum(size) FROM (
        SELECT run.project_id, run.id, run.stored_output_bytes + coalesce(blobs.size, 0) AS size
        FROM {Run._meta.db_table} run LEFT JOIN (
            SELECT key_id, sum(octet_length(sealed_data)) AS size FROM {BlobChunk._meta.db_table} GROUP BY key_id
        ) blobs ON blobs.key_id COLLATE "C" = run.id
    ) sizes GROUP BY project_id, owner
    ON CONFLICT (project_id, day, run_id) DO UPDATE SET stored_bytes = excluded.stored_bytes
"""


def measure_storage() -> None:
    """Record the size of the runs' output, inputs, artifacts and snapshots. A day keeps its last measurement."""
    with connection.cursor() as cursor:
        cursor.execute(RECORD_STORED_BYTES, [timezone.now().date(), MIN_BYTES_FOR_OWN_ROW])
