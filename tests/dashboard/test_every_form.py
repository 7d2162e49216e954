"""Every button that sends a form is pressed with valid input, so that one which always fails can't go unnoticed."""

import traceback

import pytest

from tests.support.cast import Cast
from tests.support.every_form import USES
from tests.support.every_page import pages_of
from tests.support.form_walk import FormWalk, labels_in_templates

pytestmark = pytest.mark.slow
UNKNOWN = "Say how to use these buttons in tests/support/every_form.py"


@pytest.mark.timeout(1800)
def test_every_form_works_and_shows_its_outcome_in_view(cast, model, server, gitea, upstream, visit):
    walk = FormWalk(visit(cast.admin, "/start/"), cast.url)
    for path in pages_of(cast, upstream, gitea):
        walk.open(f"/{path}")
    cast.stop_what_is_left()

    failed = []
    for use in USES:
        people = Cast(cast.url)
        walk.become(people.admin)
        try:
            use(walk=walk, cast=people, model=model, server=server, gitea=gitea, upstream=upstream)
        except Exception:  # one broken form must not hide the next
            traceback.print_exc(limit=3)
            failed.append(use.__name__)
        people.stop_what_is_left()

    labels = {button.label for button in walk.pressed}
    unpressed = [(name, piece) for name, piece in labels_in_templates() if not any(piece in each for each in labels)]
    unpressed += sorted(walk.seen - walk.pressed)
    assert failed == [], f"Their errors are in the captured output. These buttons were not pressed: {unpressed}"
    assert unpressed == [], UNKNOWN
