"""The Merkle tree of RFC 6962, section 2.1.

A subtree here is always a perfect one, with a power of two of leaves. A leaf completes each subtree whose last leaf it
is. The hashes of those subtrees are stored with that leaf, so any root or proof takes only a few rows.
"""

import bisect
import hashlib
from collections.abc import Iterable, Mapping, Sequence

HASH_BYTES = 32
Subtree = tuple[int, int]  # its height, and the index of its last leaf


def leaf_hash(data: bytes) -> bytes:
    return hashlib.sha256(b"\0" + data).digest()


def node_hash(left: bytes, right: bytes) -> bytes:
    return hashlib.sha256(b"\1" + left + right).digest()


def subtrees(start: int, end: int) -> list[Subtree]:
    """Return the subtrees that make up the node over the leaves from `start` to before `end`, from the left."""
    found = []
    while start < end:
        height = (end - start).bit_length() - 1
        start += 1 << height
        found.append((height, start - 1))
    return found


def root_of(hashes: Sequence[bytes]) -> bytes:
    """Return the hash of the node over the subtrees with these hashes, which are given from the left."""
    if not hashes:
        return hashlib.sha256().digest()
    if len(hashes) == 1:
        return hashes[0]
    return node_hash(hashes[0], root_of(hashes[1:]))


class Frontier:
    """As much of a tree as it takes to extend it: its size, and the hashes of the subtrees that make it up."""

    def __init__(self, size: int = 0, hashes: Iterable[bytes] = ()) -> None:
        self.size = size
        self._hashes = list(hashes)

    @property
    def root(self) -> bytes:
        return root_of(self._hashes)

    def append(self, data: bytes) -> bytes:
        """Add a leaf. Return the hashes of the subtrees that it completes, joined, from the leaf's own upward."""
        completed = [leaf_hash(data)]
        index_at_height = self.size
        while index_at_height % 2 == 1:  # a right child completes its parent
            completed.append(node_hash(self._hashes.pop(), completed[-1]))
            index_at_height //= 2
        self._hashes.append(completed[-1])
        self.size += 1
        return b"".join(completed)


def siblings(index: int, size: int) -> list[list[Subtree]]:
    """Return the subtrees that each hash of a leaf's inclusion proof is made from, from the leaf upward."""
    path = []
    start = 0
    end = size
    while end - start > 1:
        split = start + _largest_power_of_two_below(end - start)
        if index < split:
            path.append(subtrees(split, end))
            end = split
        else:
            path.append(subtrees(start, split))
            start = split
    path.reverse()
    return path


def hashes_of(wanted: Iterable[Subtree], completed: Mapping[int, bytes]) -> list[bytes]:
    """Look up the subtrees' hashes in `completed`, which has what `Frontier.append` returned for each leaf's index."""
    hashes = []
    for height, last_leaf in wanted:
        offset = height * HASH_BYTES
        hashes.append(completed.get(last_leaf, b"")[offset : offset + HASH_BYTES])
    return hashes


def inclusion_proof(index: int, size: int, completed: Mapping[int, bytes]) -> list[bytes]:
    return [root_of(hashes_of(sibling, completed)) for sibling in siblings(index, size)]


def is_included(data: bytes, index: int, proof: Sequence[bytes], size: int, root: bytes) -> bool:
    path = siblings(index, size)
    if not 0 <= index < size or len(proof) != len(path):
        return False
    node = leaf_hash(data)
    for sibling_hash, sibling in zip(proof, path, strict=True):
        _, last_leaf = sibling[0]
        is_on_the_left = last_leaf < index
        node = node_hash(sibling_hash, node) if is_on_the_left else node_hash(node, sibling_hash)
    return node == root


def subtrees_around(indexes: Sequence[int], start: int, end: int) -> list[Subtree]:
    """Return the subtrees that make up a node together with the leaves at these sorted indexes."""
    if not indexes:
        return subtrees(start, end)
    if len(indexes) == end - start:
        return []
    split = start + _largest_power_of_two_below(end - start)
    left = bisect.bisect_left(indexes, split)
    return subtrees_around(indexes[:left], start, split) + subtrees_around(indexes[left:], split, end)


def are_included(leaves: Mapping[int, bytes], size: int, root: bytes, completed: Mapping[int, bytes]) -> bool:
    """Check many leaves at once, given by their indexes. `completed` must cover the `subtrees_around` them."""
    indexes = sorted(leaves)
    return all(0 <= index < size for index in indexes) and _node_with(leaves, indexes, 0, size, completed) == root


def _node_with(
    leaves: Mapping[int, bytes], indexes: Sequence[int], start: int, end: int, completed: Mapping[int, bytes]
) -> bytes:
    if not indexes:
        return root_of(hashes_of(subtrees(start, end), completed))
    if end - start == 1:
        return leaf_hash(leaves[start])
    split = start + _largest_power_of_two_below(end - start)
    left = bisect.bisect_left(indexes, split)
    return node_hash(
        _node_with(leaves, indexes[:left], start, split, completed),
        _node_with(leaves, indexes[left:], split, end, completed),
    )


def _largest_power_of_two_below(number: int) -> int:
    return 1 << ((number - 1).bit_length() - 1)
