"""Two versions of a file, from a workspace or from git's history."""

from dataclasses import dataclass

from apps.approvals.shapes import ChangeKind

MAX_FILE_BYTES = 20 * 2**20

# These are the modes that git writes in a patch.
FILE_MODE = "100644"
EXECUTABLE_MODE = "100755"
LINK_MODE = "120000"


@dataclass(frozen=True)
class Version:
    """A file or a link, as it was at one time."""

    mode: str
    content: bytes | None  # None if it is too large to compare, or can't be read


@dataclass(frozen=True)
class Difference:
    path: str
    before: Version | None  # None if the file was added
    after: Version | None  # None if the file was deleted
    is_masked: bool = False

    @property
    def kind(self) -> ChangeKind:
        if self.after is None:
            return "deleted"
        return "modified" if self.before else "added"

    @property
    def is_comparable(self) -> bool:
        return all(version.content is not None for version in (self.before, self.after) if version)
