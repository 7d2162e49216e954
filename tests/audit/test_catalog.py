from apps.exports.audit_words.actions import NOUNS
from apps.exports.audit_words.catalog import GROUPS, PHRASES
from apps.policy.actions import ActionKind
from tests.audit.recorded_actions import recorded_actions

ONLY_IN_OLDER_LOGS = {"tested_model.changed"}


def test_every_action_that_is_recorded_has_words_and_no_words_are_left_over():
    """Add a new action to apps/exports/audit_words/catalog.py."""
    assert recorded_actions() | ONLY_IN_OLDER_LOGS == set(PHRASES)


def test_each_action_is_in_one_group_with_a_label_of_its_own():
    labels = [phrase.label for group in GROUPS.values() for phrase in group.phrases.values()]
    assert len(set(labels)) == len(labels) == len(PHRASES)


def test_every_kind_of_action_has_a_noun():
    assert set(NOUNS) == set(ActionKind)
