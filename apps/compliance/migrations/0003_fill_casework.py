from django.db import migrations

# An older gap is sealed, so it can't be compared with others here. Its own id makes it unlike any.
# An older trace did not list all that it could not read, so it gets a gap as a whole.
FILL = """
UPDATE compliance_hit SET holder_id = coalesce(run_id, upload_id, template_id);
UPDATE compliance_hit SET cause = id, fingerprint = id WHERE gap_count > 0;

INSERT INTO compliance_gaptally (id, trace_id, holder_id, count)
SELECT 'tally_' || substr(min(id), 5), trace_id, holder_id, sum(gap_count)
FROM compliance_hit WHERE gap_count > 0 GROUP BY trace_id, holder_id;

INSERT INTO compliance_hit
    (id, trace_id, holder_id, store, item_id, match, gap_count, cause, fingerprint, sealed_found, sealed_gap)
SELECT 'hit_' || substr(id, 7), id, id, 'traces', '', 'exact', 1, 'cut_short', id, '', ''
FROM compliance_trace WHERE was_cut_short;

INSERT INTO compliance_hit
    (id, trace_id, holder_id, store, item_id, match, gap_count, cause, fingerprint, sealed_found, sealed_gap)
SELECT 'hit_' || substr(id, 7), id, id, 'traces', '', 'exact', 1, 'older_release', id, '', ''
FROM compliance_trace WHERE NOT was_cut_short;
"""


class Migration(migrations.Migration):
    dependencies = [
        ("compliance", "0002_casework"),
    ]

    operations = [
        migrations.RunSQL(FILL, migrations.RunSQL.noop),
    ]
