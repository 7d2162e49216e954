"""Describing what a push would do to its refs, for the gate and for a reviewer.

Nothing here takes the pusher's word. It is all worked out from the objects, whose ids are their hashes, and from the
remote's own refs. A commit is **new** if the push brings it to the remote. Each new commit is searched on its own,
because a secret that a later commit removes is pushed all the same.
"""

import asyncio
import contextlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

from apps.approvals.change_ranking import counts_of, most_harmful
from apps.approvals.diffs.changes import describe, mask_differences
from apps.approvals.diffs.versions import MAX_FILE_BYTES, Difference
from apps.approvals.shapes import Change, RefContents
from apps.core.masking import Secrets
from apps.core.text import decode, shorten, well_formed
from apps.egress.git import history, objects
from apps.egress.git.findings import findings_in_file, findings_in_text, is_ci_file
from apps.egress.git.history import RemoteRefs
from apps.egress.git.objects import ChangedFile
from apps.egress.git.scratch import GitFailed, ScratchRepository
from apps.policy.actions import BRANCH_PREFIX, PushedRef

MAX_LISTED_COMMITS = 50  # of a ref
MAX_LISTED_FILES = 300  # of a ref or a commit
MAX_LISTED_IN_ALL = 1500  # commits and files together
MAX_DIFF_BYTES = 600_000  # in all
MAX_LISTED_FINDINGS = 50
MAX_SEARCHED_COMMITS = 2000
MAX_SEARCHED_FILES = 10_000
MAX_SEARCHED_BYTES = 64 * 2**20


@dataclass
class PushDescription:
    default_branch: str | None
    refs: list[PushedRef] = field(default_factory=list)
    contents: list[RefContents] = field(default_factory=list)
    findings: list[str] = field(default_factory=list)
    ci_files: list[str] = field(default_factory=list)
    unchecked: list[str] = field(default_factory=list)

    def action_fields(self) -> dict[str, Any]:
        return {
            "refs": self.refs,
            "default_branch": self.default_branch,
            "findings": _cut(self.findings),
            "ci_files": _cut(self.ci_files),
            "unchecked": _cut(self.unchecked),
        }


async def describe_push(
    repository: ScratchRepository,
    refs: Sequence[PushedRef],
    remote_refs: RemoteRefs,
    new_commits: Collection[str],
    secrets: Secrets,
) -> PushDescription:
    """Describe a push whose new objects are in the repository. Each ref's `is_forced` is worked out here."""
    describer = _Describer(repository, remote_refs, secrets)
    await history.fetch_commits(repository, filter(None, [remote_refs.default_id, *(ref.old for ref in refs)]))
    # The most harmful refs come first, so that they get the room for commits and diffs.
    for ref in sorted(refs, key=lambda ref: (ref.name != remote_refs.default_branch, ref.old is None)):
        await describer.add_ref(ref)
    await describer.search(list(new_commits))
    return describer.description


class _Describer:
    def __init__(self, repository: ScratchRepository, remote_refs: RemoteRefs, secrets: Secrets) -> None:
        self.description = PushDescription(remote_refs.default_branch)
        self._repository = repository
        self._remote_refs = remote_refs
        self._secrets = secrets
        self._entries_left = MAX_LISTED_IN_ALL
        self._diff_bytes_left = MAX_DIFF_BYTES

    async def add_ref(self, ref: PushedRef) -> None:
        contents = RefContents(name=ref.name)
        if findings_in_text(ref.name.encode(), self._secrets):
            self._add_findings(ref.name, ["Its name holds what looks like a secret"])
        old = await self._commit_of(ref.old)
        new = await self._commit_of(ref.new)
        is_default = ref.name == self._remote_refs.default_branch
        default = None if is_default else self._remote_refs.default_id
        if old:
            lost = await history.commits_between(self._repository, [new or default], old)
            contents.lost_count = len(lost)
            contents.lost = await history.read_commits(self._repository, self._listed(lost), self._secrets)
        # People rely on a tag staying where it is, so any move of one is forced, as it is for git.
        is_forced = bool(old and new) and (contents.lost_count > 0 or not ref.is_branch)
        if new:
            await self._add_commits(contents, old, new, default, is_forced=is_forced)
        if ref.new and ref.new != new:
            contents.tag_message = await self._read_tag(ref.name, ref.new)
        self.description.refs.append(ref.model_copy(update={"is_forced": is_forced}))
        self.description.contents.append(contents)

    async def search(self, new_commits: list[str]) -> None:
        """Search the new commits and their files, and add to each listed commit what it changes by itself."""
        if len(new_commits) > MAX_SEARCHED_COMMITS:
            self.description.unchecked.append(f"Only {MAX_SEARCHED_COMMITS:,} of its new commits were searched.")
        searched = new_commits[:MAX_SEARCHED_COMMITS]
        for commit_id, content in (await objects.contents_of(self._repository, searched)).items():
            await self._search_object(commit_id[:10], content)

        files_by_commit = await objects.files_by_commit(self._repository, searched)
        files = list(dict.fromkeys(file for files in files_by_commit.values() for file in files))
        self._note_ci_files(files)
        await self._search_files([file for file in files if file.after])

        for contents in self.description.contents:
            await self._add_own_changes(contents)

    async def _commit_of(self, object_id: str | None) -> str | None:
        if object_id is None:
            return None
        try:
            [commit] = await self._repository.lines("rev-parse", "--verify", f"{object_id}^{{commit}}")
        except GitFailed:
            raise GitFailed(f"{object_id} is neither a commit nor a tag of one.") from None
        return commit

    async def _add_commits(
        self, contents: RefContents, old: str | None, new: str, default: str | None, *, is_forced: bool
    ) -> None:
        added = await history.commits_between(self._repository, [old, default], new)
        contents.commit_count = len(added)
        contents.commits = await history.read_commits(self._repository, self._listed(added), self._secrets)
        base = old
        if base is None and default:
            base = await history.merge_base(self._repository, default, new)
        elif old and default and not is_forced:
            base = await self._note_merge(contents, old, new, default) or old
        files = await objects.files_between(self._repository, base, new)
        contents.counts = counts_of([(file.path, file.kind) for file in files])
        contents.changes = await self._changes_of(files)
        self._note_ci_files(files)

    async def _note_merge(self, contents: RefContents, old: str, new: str, default: str) -> str | None:
        """If the ref gains commits of the default branch, return the tree that a plain merge of those would give."""
        gained = await history.commits_between(self._repository, [old], new)
        if len(gained) == contents.commit_count:
            return None
        merged = await history.merge_base(self._repository, default, new)
        if merged is None:
            return None
        contents.merged_branch = self._shown((self._remote_refs.default_branch or "").removeprefix(BRANCH_PREFIX))
        with contextlib.suppress(GitFailed):  # The two conflict, or git is older than 2.38.
            [tree] = await self._repository.lines("merge-tree", "--write-tree", "--no-messages", old, merged)
            contents.omits_merged_changes = True
            return tree
        return None

    async def _add_own_changes(self, contents: RefContents) -> None:
        """A file that one commit adds and the next removes is in no diff of the whole, but is pushed too."""
        if contents.commit_count == 1 and not contents.lost_count:  # Its diff is that of the whole.
            return
        files_by_commit = await objects.files_by_commit(self._repository, [commit.id for commit in contents.commits])
        for commit in contents.commits:
            files = files_by_commit[commit.id]
            commit.changes = await self._changes_of(files)
            commit.unlisted_files = len(files) - len(commit.changes)

    async def _read_tag(self, name: str, tag_id: str) -> str:
        contents = await objects.contents_of(self._repository, [tag_id])
        headers, _, message = contents[tag_id].partition(b"\n\n")
        if b"\ntype tag\n" in headers:
            raise GitFailed(f"{name} is a tag of another tag. Tag the commit itself.")
        await self._search_object(name, contents[tag_id])
        return shorten(decode(self._secrets.mask(message)).strip(), history.MAX_MESSAGE_CHARS)

    async def _search_object(self, name: str, content: bytes) -> None:
        """Search a commit or a tag. Its headers have its author, and whatever else the pusher put there."""
        headers, _, message = content.partition(b"\n\n")
        for part, text in (("headers", headers), ("message", message)):
            self._add_findings(f"The {part} of {name}", await asyncio.to_thread(findings_in_text, text, self._secrets))

    def _listed(self, commits: list[str]) -> list[str]:
        listed = commits[: min(MAX_LISTED_COMMITS, self._entries_left)]
        self._entries_left -= len(listed)
        return listed

    async def _changes_of(self, files: list[ChangedFile]) -> list[Change]:
        """Return the diffs of as many files as there is room for. CI files come first, and then the most harmful."""
        limit = min(MAX_LISTED_FILES, self._entries_left)
        by_path = {file.path: file for file in files}
        ranked = most_harmful([(file.path, file.kind) for file in files], limit)
        paths = dict.fromkeys([*filter(is_ci_file, by_path), *(path for path, _ in ranked)])
        listed = [by_path[path] for path in paths][:limit]
        self._entries_left -= len(listed)
        # A deleted file's diff says the least, so it gets the room that the others leave.
        listed_by_need = sorted(listed, key=lambda file: file.after is None)
        changes = []
        async for differences in objects.differences_of(self._repository, listed_by_need):
            for difference in differences:
                changes += await asyncio.to_thread(self._describe_one, difference)
        return sorted(changes, key=lambda change: (not is_ci_file(change.path), change.change != "deleted"))

    def _describe_one(self, difference: Difference) -> list[Change]:
        changes = describe(mask_differences([difference], self._secrets), self._diff_bytes_left)
        self._diff_bytes_left -= sum(len(change.diff) for change in changes)
        return changes

    async def _search_files(self, files: list[ChangedFile]) -> None:
        searched_count = 0
        searched_bytes = 0
        async for differences in objects.differences_of(self._repository, files[:MAX_SEARCHED_FILES]):
            for difference in differences:
                assert difference.after
                if difference.after.content is None:
                    problem = (
                        f"{self._shown(difference.path)} is over {MAX_FILE_BYTES >> 20} MiB, and was not searched."
                    )
                    self.description.unchecked.append(problem)
                self._add_findings(
                    difference.path, await asyncio.to_thread(findings_in_file, difference, self._secrets)
                )
                searched_count += 1
                searched_bytes += len(difference.after.content or b"")
            if searched_bytes > MAX_SEARCHED_BYTES:
                break
        if searched_count < len(files):
            self.description.unchecked.append(f"Only {searched_count:,} of its {len(files):,} files were searched.")

    def _add_findings(self, place: str, findings: list[str]) -> None:
        self.description.findings += [f"{self._shown(place)}: {finding}" for finding in findings]

    def _note_ci_files(self, files: list[ChangedFile]) -> None:
        self.description.ci_files += [self._shown(file.path) for file in files if is_ci_file(file.path)]

    def _shown(self, path: str) -> str:
        return shorten(self._secrets.mask_text(well_formed(path)), 300)


def _cut(lines: list[str]) -> list[str]:
    distinct = list(dict.fromkeys(lines))
    if len(distinct) <= MAX_LISTED_FINDINGS:
        return distinct
    return [*distinct[:MAX_LISTED_FINDINGS], f"And {len(distinct) - MAX_LISTED_FINDINGS:,} more."]
