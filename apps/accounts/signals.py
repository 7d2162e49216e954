"""What the apps above this one must do when an account changes. Each is sent inside the change's transaction."""

from django.dispatch import Signal

# With `user`, `project` and `actor`.
member_removed = Signal()
# The account was deactivated, or someone else may now be signed in to it. With `user`, `actor` and `cause`.
trust_ended = Signal()
