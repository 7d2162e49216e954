"""The Merkle tree of RFC 6962, section 2.1."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence

HASH_BYTES = 32
Subtree = tuple[int, int]  # a perfect one: its height, and the index of its last leaf


def leaf_hash(data: bytes) -> bytes:
    return hashlib.sha256(b"\0" + data).digest()


def node_hash(left: bytes, right: bytes) -> bytes:
    return hashlib.sha256(b"\1" + left + right).digest()


def subtrees(start: int, end: int) -> list[Subtree]:
    """Those that make up the node over these leaves, from the left."""
    found = []
    while start < end:
        height = (end - start).bit_length() - 1
        start += 1 << height
        found.append((height, start - 1))
    return found


def root_of(hashes: Sequence[bytes]) -> bytes:
    """Of perfect subtrees, from the left."""
    if not hashes:
        return hashlib.sha256().digest()
    return hashes[0] if len(hashes) == 1 else node_hash(hashes[0], root_of(hashes[1:]))


class Frontier:
    """As much of a tree as it takes to extend it."""

    def __init__(self, size: int = 0, hashes: Iterable[bytes] = ()) -> None:
        self.size, self._hashes = size, list(hashes)

    @property
    def root(self) -> bytes:
        return root_of(self._hashes)

    def append(self, data: bytes) -> bytes:
        """Returns the hashes of the subtrees that this leaf completes, joined, from the leaf's own upward."""
        completed = [leaf_hash(data)]
        while self.size >> (len(completed) - 1) & 1:
            completed.append(node_hash(self._hashes.pop(), completed[-1]))
        self._hashes.append(completed[-1])
        self.size += 1
        return b"".join(completed)


def siblings(index: int, size: int) -> list[list[Subtree]]:
    """What each hash of a leaf's inclusion proof is made from."""
    path, start, end = [], 0, size
    while end - start > 1:
        split = start + (1 << (end - start - 1).bit_length() - 1)
        path.append(subtrees(split, end) if index < split else subtrees(start, split))
        start, end = (start, split) if index < split else (split, end)
    return path[::-1]


def hashes_of(wanted: Iterable[Subtree], completed: Mapping[int, bytes]) -> list[bytes]:
    """`completed` has what `append` returned, by leaf."""
    return [completed.get(last, b"")[height * HASH_BYTES :][:HASH_BYTES] for height, last in wanted]


def inclusion_proof(index: int, size: int, completed: Mapping[int, bytes]) -> list[bytes]:
    return [root_of(hashes_of(sibling, completed)) for sibling in siblings(index, size)]


def is_included(data: bytes, index: int, proof: Sequence[bytes], size: int, root: bytes) -> bool:
    path, so_far = siblings(index, size), leaf_hash(data)
    if not 0 <= index < size or len(proof) != len(path):
        return False
    for given, sibling in zip(proof, path, strict=True):
        so_far = node_hash(given, so_far) if sibling[0][1] < index else node_hash(so_far, given)
    return so_far == root
