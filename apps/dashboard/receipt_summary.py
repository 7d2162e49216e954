"""The sentence at the top of a request's receipt. It is worked out from the signed fields alone."""

from typing import Any

from django.template.defaultfilters import pluralize

from apps.compliance.counting import ids_in_words


def summarize(receipt: dict[str, Any]) -> str:
    """Return a sentence such as "5 runs and 1 upload erased, 2 kept, 731 unsearched places cleared."."""
    erasures = receipt["erasures"]
    gaps = receipt["not_searched"]
    erased_ids = {holder_id for erasure in erasures for holder_id in erasure["erased_ids"]}
    erased_ids.update(each["in"] for each in gaps["erased"] if each["status"] == "complete")
    parts = []
    if erased_ids:
        parts.append(f"{ids_in_words(erased_ids)} erased")
    if wider := sum(erasure["reason"] is None for erasure in erasures):
        parts.append(f"{wider:,} erasure{pluralize(wider)} shared with other projects")
    if not parts:
        parts.append("Nothing erased")
    if receipt["kept"]:
        parts.append(f"{len(receipt['kept']):,} kept")
    if cleared := sum(each["count"] for clearing in gaps["cleared"] for each in clearing["places"]):
        parts.append(f"{cleared:,} unsearched place{pluralize(cleared)} cleared")
    if left := sum(each["count"] for each in gaps["left"]):
        parts.append(f"{left:,} unsearched place{pluralize(left)} neither erased nor cleared")
    return ", ".join(parts) + "."
