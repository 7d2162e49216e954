"""What a reviewer should look at twice in new commits: likely secrets, and the files that say what CI runs."""

import re

from apps.approvals.diffs.versions import Difference
from apps.core.masking import Secrets
from apps.core.secret_shapes import findings_in, is_secret_name

HOLDS_CREDENTIAL = "It holds the value of a credential"
CI_PATH = re.compile(
    r"""(?ix)
      ^\.(github|gitea|forgejo)/(workflows|actions)/
    | ^\.gitlab/.*\.ya?ml$
    | ^(\.?ci|\.circleci|\.buildkite|\.woodpecker|\.teamcity|\.tekton|\.semaphore|\.builds|\.?azure-pipelines)/
    | (^|/)Jenkinsfile[^/]*$
    | (gitlab-ci|azure-pipelines|bitbucket-pipelines|cloudbuild|buildspec|appveyor)[^/]*\.ya?ml$
    | ^(\.travis|\.drone|\.woodpecker|\.cirrus|\.build|action)\.ya?ml$
    """
)


def is_ci_file(path: str) -> bool:
    return bool(CI_PATH.search(path))


def findings_in_file(difference: Difference, secrets: Secrets) -> list[str]:
    """Return what looks like a secret among the lines that the file gains. The lines that it had are no news."""
    findings = []
    if difference.before is None and is_secret_name(difference.path):
        findings.append("Its name is that of a file of secrets")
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
