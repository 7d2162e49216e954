"""What a reviewer is told where the search can't pin all that a command would run."""

NAMED_LATE = "It runs a file whose name is known only when it runs."
FOLDER_NAMED_LATE = "It works in a folder whose name is known only when it runs."
IN_SCRATCH = "It runs a file in /tmp or /dev/shm, which the agent can write and Sandgate can't read."
UNREADABLE = "It is too large or can't be read as text, so what it runs is unknown."
UNPARSED = "It can't be fully parsed, so it may run more."
LOCKED = "It uses a folder that can't be listed."
TOO_MUCH = "It leads to more scripts than Sandgate follows."
RECIPE_PREFIX = "It changes how recipes are marked, so it may run more."


class SearchTooLarge(Exception):
    """The search has reached one of its limits. It ends there, with the gap TOO_MUCH."""
