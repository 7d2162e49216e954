"""Opens all that is sealed in a data folder that nothing runs from. It needs a process with that folder's settings."""

import json
import sys
from collections import Counter

from django.apps import apps

from apps.backups import erasure_list
from apps.launcher.stores import temporary_stores
from apps.runs.models import Snapshot
from apps.runs.snapshots import PackReader, read_index
from apps.sealing import blobs
from apps.sealing.fields import Sealed
from apps.sealing.models import BlobChunk
from apps.worker.workspace.snapshots.restoring import verify_snapshot


def contents():
    """The kind and the plain form of each sealed value, blob and file in a snapshot."""
    erased = {key_id for each in erasure_list.own_entries() for key_id in each.key_ids}
    for model in set(apps.get_models()) - {BlobChunk}:
        names = [field.name.removeprefix("sealed_") for field in model._meta.fields if field.name.startswith("sealed_")]
        for name in names:
            assert isinstance(getattr(model, name), Sealed), f"{model.__name__}.{name}"
            for row in model._base_manager.all():
                if getattr(row, f"sealed_{name}"):
                    yield ("erased", b"") if row.key_id in erased else ("values", repr(getattr(row, name)).encode())
    for blob_id in set(BlobChunk.objects.values_list("blob_id", flat=True)):
        yield "blobs", b"".join(blobs.read(blob_id))
    for snapshot in Snapshot.objects.all():
        verify_snapshot(snapshot, lambda: None)
        for path, entry in read_index(snapshot).items():
            content = b"".join(PackReader(snapshot).read(entry.content)) if entry.content else b""
            yield "snapshot_entries", repr((path, entry)).encode() + content


def main():
    """Prints how many there are of each kind, and which of the words on standard input any of them holds."""
    with temporary_stores():
        found = list(contents())
    words = [word for word in sys.stdin.read().split() if any(word.encode() in plain for _, plain in found)]
    print(json.dumps({"counts": Counter(kind for kind, _ in found), "words": words}))
