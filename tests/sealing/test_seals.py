import gc
import io
import tracemalloc

import pytest

from apps.core.ids import new_id
from apps.sealing import blobs, keys
from apps.sealing.models import BlobChunk
from apps.sealing.values import BrokenSeal, seal, unseal


@pytest.fixture
def key_id(server):
    name = new_id("test")
    keys.create(name)
    return name


def test_a_value_opens_only_in_its_place_under_its_key_and_unchanged(key_id):
    sealed = seal(b"plain", key_id=key_id, place="t/1/f")
    other_key = new_id("test")
    keys.create(other_key)
    assert unseal(sealed, key_id=key_id, place="t/1/f") == b"plain"
    for value, key, place in [
        (sealed, key_id, "t/2/f"),
        (sealed, other_key, "t/1/f"),
        (sealed[:-1] + bytes([sealed[-1] ^ 1]), key_id, "t/1/f"),
    ]:
        with pytest.raises(BrokenSeal):
            unseal(value, key_id=key, place=place)
    keys.destroy(key_id)
    with pytest.raises(keys.KeyGone):
        unseal(sealed, key_id=key_id, place="t/1/f")


@pytest.mark.parametrize("size", [0, 1, blobs.CHUNK_BYTES, 2 * blobs.CHUNK_BYTES + 1])
def test_a_blob_reads_back_whole(key_id, size):
    blob_id = new_id("blob")
    source = io.BytesIO(b"x" * size + b"grew since")
    assert blobs.store(blob_id, blobs.chunks_of(source, size), key_id=key_id) == size
    assert b"".join(blobs.read(blob_id)) == b"x" * size


@pytest.mark.parametrize("tampering", ["cut short", "marked last", "swapped"])
def test_a_blob_cannot_be_shortened_or_reordered(key_id, tampering):
    blob_id = new_id("blob")
    size = 3 * blobs.CHUNK_BYTES
    blobs.store(blob_id, blobs.chunks_of(io.BytesIO(bytes(size)), size), key_id=key_id)
    chunks = BlobChunk.objects.filter(blob_id=blob_id)
    if tampering == "cut short":
        chunks.filter(index=2).delete()
    elif tampering == "marked last":
        chunks.filter(index=0).update(is_last=True)
    else:
        chunks.filter(index=0).update(sealed_data=chunks.get(index=1).sealed_data)
    with pytest.raises(BrokenSeal):
        list(blobs.read(blob_id))


def test_a_blob_is_stored_and_read_in_constant_memory(cast):
    key_id = cast.owner.start(None).id
    mebibyte = bytes(2**20)
    blob_id = f"blob_{key_id}"
    gc.disable()
    tracemalloc.start()
    try:
        blobs.store(blob_id, [mebibyte] * 32, key_id=key_id)
        assert sum(map(len, blobs.read(blob_id))) == 32 * 2**20
        assert tracemalloc.get_traced_memory()[1] < 12 * 2**20
    finally:
        tracemalloc.stop()
        gc.enable()
        blobs.delete(blob_id)
