"""What a reviewer should look at twice in new commits: likely secrets, and the files that say what CI runs."""

import os

import re2

from apps.approvals.diffs.versions import Difference
from apps.core.masking import Secrets
from apps.core.secret_shapes import findings_in, is_secret_name
from apps.core.text import well_formed

HOLDS_CREDENTIAL = "It holds the value of a credential"
CI_PATTERNS = (
    r"^\.(github|gitea|forgejo)/(workflows|actions)/",
    r"^\.gitlab/.*\.ya?ml$",
    r"^(\.?ci|\.circleci|\.buildkite|\.woodpecker|\.teamcity|\.tekton|\.semaphore|\.builds|\.?azure-pipelines)/",
    r"(^|/)Jenkinsfile[^/]*$",
    r"(gitlab-ci|azure-pipelines|bitbucket-pipelines|cloudbuild|buildspec|appveyor)[^/]*\.ya?ml$",
    r"^(\.travis|\.drone|\.woodpecker|\.cirrus|\.build|action)\.ya?ml$",
)
CI_PATH = re2.compile("(?is)" + "|".join(CI_PATTERNS))  # An agent chose the paths, so matching must not backtrack.


def is_ci_file(path: str) -> bool:
    return bool(CI_PATH.search(well_formed(path)))


def findings_in_file(difference: Difference, secrets: Secrets) -> list[str]:
    """Return what looks like a secret among the lines that the file gains. The lines that it had are no news."""
    findings = []
    if difference.before is None and is_secret_name(difference.path):
        findings.append("Its name is that of a file of secrets")
    if findings_in_text(os.fsencode(difference.path), secrets):
        findings.append("Its name holds what looks like a secret")
    old = (difference.before and difference.before.content) or b""
    new = (difference.after and difference.after.content) or b""
    old_lines = set(old.split(b"\n"))
    gained = b"\n".join(b"" if line in old_lines else line for line in new.split(b"\n"))
    return findings + findings_in_text(gained, secrets)


def findings_in_text(text: bytes, secrets: Secrets) -> list[str]:
    findings = findings_in([text])
    if secrets.mask(text) != text:
        findings.insert(0, HOLDS_CREDENTIAL)
    return findings
