"""The tree, against the recursive definitions of RFC 6962 and the verifier of RFC 9162."""

from hashlib import sha256

from hypothesis import given
from hypothesis import strategies as st

from apps.audit import merkle
from tests.support.generated import CUTS, cut, examples

LOGS = st.builds(
    lambda salt, size: [salt + b"%d" % number for number in range(size)], st.binary(max_size=4), st.integers(1, 140)
)
PLACES = st.integers(0, 1000)


def defined_root(leaves):
    if len(leaves) == 1:
        return sha256(b"\0" + leaves[0]).digest()
    split = max(2**power for power in range(10) if 2**power < len(leaves))
    return sha256(b"\1" + defined_root(leaves[:split]) + defined_root(leaves[split:])).digest()


def root_by_proof(leaf, index, size, proof):
    """RFC 9162, section 2.1.3.2."""
    last, so_far = size - 1, sha256(b"\0" + leaf).digest()
    for step in proof:
        assert last
        if index & 1 or index == last:
            so_far = sha256(b"\1" + step + so_far).digest()
            while index and not index & 1:
                index, last = index >> 1, last >> 1
        else:
            so_far = sha256(b"\1" + so_far + step).digest()
        index, last = index >> 1, last >> 1
    assert not last
    return so_far


def stored(batches):
    """As the sequencer does it: each batch starts from what the earlier ones stored."""
    completed, roots = {}, {}
    for batch in batches:
        frontier = merkle.Frontier(len(completed), merkle.hashes_of(merkle.subtrees(0, len(completed)), completed))
        for leaf in batch:
            completed[len(completed)] = frontier.append(leaf)
        roots[frontier.size] = frontier.root
    return completed, roots


@examples(60)
@given(LOGS, CUTS)
def test_a_log_built_in_any_batches_has_the_defined_root_after_each(leaves, cuts):
    for size, root in stored(cut(leaves, cuts))[1].items():
        assert root == defined_root(leaves[:size])


@examples(100)
@given(LOGS, PLACES, PLACES)
def test_a_proof_against_any_earlier_size_passes_another_verifier(leaves, size, index):
    size = size % len(leaves) + 1
    index, root = index % size, defined_root(leaves[:size])
    proof = merkle.inclusion_proof(index, size, stored([leaves])[0])
    assert root_by_proof(leaves[index], index, size, proof) == root
    assert merkle.is_included(leaves[index], index, proof, size, root)


@examples(100)
@given(LOGS, PLACES, PLACES, st.integers(-3, 150))
def test_a_proof_fails_after_any_change(leaves, index, step, other_index):
    size, root = len(leaves), defined_root(leaves)
    leaf, proof = leaves[index := index % size], merkle.inclusion_proof(index, size, stored([leaves])[0])
    assert merkle.is_included(leaf, other_index, proof, size, root) == (other_index == index)
    assert not merkle.is_included(leaf + b"x", index, proof, size, root)
    assert not merkle.is_included(leaf, index, [*proof, root], size, root)
    if proof:
        step %= len(proof)
        for replacement in ([], [proof[step][::-1]]):
            assert not merkle.is_included(leaf, index, proof[:step] + replacement + proof[step + 1 :], size, root)
