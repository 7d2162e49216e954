"""The vectors are Certificate Transparency's, as transparency-dev/merkle publishes them, and C2SP's signed-note."""

import base64

import pytest

from apps.audit import merkle
from apps.audit.signatures import Head, Signer, Unverified, Verifier

LEAVES = ["", "00", "10", "2021", "3031", "40414243", "5051525354555657", "606162636465666768696a6b6c6d6e6f"]
ROOTS = [
    "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855",
    "6e340b9cffb37a989ca544e6bb780a2c78901d3fb33738768511a30617afa01d",
    "fac54203e7cc696cf0dfcb42c92a1d9dbaf70ad9e621f4bd8d98662f00e3c125",
    "aeb6bcfe274b70a14fb067a5e5578264db0fa9b51af5e0ba159158f329e06e77",
    "d37ee418976dd95753c1c73862b9398fa2a2cf9b4ff0fdfe8b30cd95209614b7",
    "4e3bbb1f7b478dcfe71fb631631519a3bca12c9aefca1612bfce4c13a86264d4",
    "76e67dadbcdf1e10e1b74ddc608abd2f98dfb16fbce75277b5232a127f2087ef",
    "ddb89be403809e325750d3d263cd78929c2942b7942a34b77e122c9594a74c8c",
    "5dc9da79a70659a9ad559cb701ded9a2ab9d823aad2f4960cfe370eff4604328",
]
SIGNATURE = (
    "— example.com/foo Uw2QOkn8srV1yJGh2VYRlL1Tnagv1YEq6TfXppzi2ONncAlTgK7Ztg1ERYNZXsYjOBH3mFXmRKuwHjG1Yu72IneyaQM="
)


def tree_of(leaves):
    frontier = merkle.Frontier()
    return frontier, {index: frontier.append(leaf) for index, leaf in enumerate(leaves)}


def test_roots_and_a_proof_match_the_published_vectors():
    leaves = list(map(bytes.fromhex, LEAVES))
    assert [tree_of(leaves[:size])[0].root.hex() for size in range(9)] == ROOTS
    assert [base64.b64encode(step).decode() for step in merkle.inclusion_proof(5, 8, tree_of(leaves)[1])] == [
        "vBoGQ7EuTS18d5GPROD095qDi2z57FtcKD4fTYhZnms=",
        "yoVOoSjtBQtBs1/8G4e46yveRh6eO1WW7Oa51ZdaCuA=",
        "037kGJdt2VdTwcc4Yrk5j6Kiz5tP8P3+izDNlSCWFLc=",
    ]


def test_a_proof_holds_for_its_own_leaf_and_place_only():
    leaves = [bytes([number]) for number in range(34)]
    completed = tree_of(leaves)[1]
    for size in range(1, 34):
        root = tree_of(leaves[:size])[0].root
        resumed = merkle.Frontier(size, merkle.hashes_of(merkle.subtrees(0, size), completed))
        assert resumed.root == root
        assert resumed.append(leaves[size]) == completed[size]
        for index in range(size):
            proof = merkle.inclusion_proof(index, size, completed)
            assert merkle.is_included(leaves[index], index, proof, size, root)
            assert not merkle.is_included(b"other", index, proof, size, root)
            assert not merkle.is_included(leaves[index], index + 1, proof, size, root)


def test_the_published_note_verifies_and_a_changed_one_does_not():
    verifier = Verifier.parse("example.com/foo+530d903a+AekyeRrm56hApGFkyQR4ZCbV54Id2LKaANYcrnKv3U2k")
    verifier.check_note("This is an example message.\n", SIGNATURE)
    with pytest.raises(Unverified, match="changed"):
        verifier.check_note("This is another message.\n", SIGNATURE)


def test_a_checkpoint_survives_mail_and_a_witness_but_no_change():
    signer = Signer(bytes(32))
    head = Head(7, bytes.fromhex(ROOTS[7]))
    note = signer.checkpoint(head)
    for kept in (note, note.strip(), "\ufeff" + note.replace("\n", "\r\n"), f"Keep this:\n{note}{SIGNATURE}\nBye"):
        assert signer.verifier.open_checkpoint(kept) == head
    for bad in (note.replace("\n7\n", "\n8\n"), Signer(b"1" * 32).checkpoint(head), note[:60], ""):
        with pytest.raises(Unverified):
            signer.verifier.open_checkpoint(bad)
