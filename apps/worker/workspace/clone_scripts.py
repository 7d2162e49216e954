"""The scripts that clone a repository and its submodules. They run in a sandbox, behind the proxy."""

import shlex

from apps.environments.config_types import Repository

# Nothing listens inside the sandbox yet. With this the proxy sees a loopback address too, and says why it is refused.
ALL_BY_PROXY = "unset NO_PROXY no_proxy"
# A repository's own files name its submodules' addresses, so git may use no transport but the web for them.
WEB_ONLY = "export GIT_ALLOW_PROTOCOL=https:http GIT_LITERAL_PATHSPECS=1"


def clone_script(repository: Repository) -> str:
    path = shlex.quote(repository.path)
    depth = f" --depth={repository.depth}" if repository.depth else ""
    clone = f"git clone --quiet{depth}"
    source_and_place = f"-- {shlex.quote(repository.url)} {path}"
    if repository.ref is None:
        return _whole_script(f"{clone} {source_and_place}", path)

    ref = shlex.quote(repository.ref)
    # A ref such as a pull request's isn't part of a clone, and has to be fetched.
    fetch = f"git fetch --quiet{depth} origin {ref} && git checkout --quiet --detach FETCH_HEAD"
    check_out = f"{{ git checkout --quiet {ref} -- 2>/dev/null || {{ {fetch}; }}; }}"
    script = f"{clone} --no-checkout {source_and_place} &&\ncd {path} &&\n{check_out}"
    if repository.depth:  # a shallow clone has one branch, which must be the one that was asked for
        script = f"{{ {clone} --branch={ref} {source_and_place} 2>/dev/null ||\n{{ {script}; }}; }}"
    return _whole_script(script, path)


def submodule_script(*, parent: str, name: str, path: str, url: str, depth: int | None) -> str:
    """`path` is relative to the folder `parent`. If the script fails, it leaves the submodule's folder empty."""
    path = shlex.quote(path)
    update = f"git submodule --quiet update --init --checkout -- {path}"
    if depth:
        shallow = f"git submodule --quiet update --init --checkout --depth={depth} -- {path}"
        # Not every host gives out a commit by its id, and then only the whole history has it.
        deepen = f"git -C {path} fetch --quiet --unshallow origin '+refs/heads/*:refs/remotes/origin/*'"
        update = f"{shallow} || {{ test -e {path}/.git && {deepen} && {update}; }}"
    lines = [
        ALL_BY_PROXY,
        WEB_ONLY,
        f"cd {shlex.quote(parent)} || exit",
        shlex.join(["git", "config", f"submodule.{name}.url", url]),
        f"{{ {update}; }} || {{ git submodule --quiet deinit --force -- {path}; exit 1; }}",
        f"git -C {path} log -1 --oneline",
    ]
    return "\n".join(lines)


def _whole_script(script: str, path: str) -> str:
    return f"{ALL_BY_PROXY}\n{script} &&\n{{ git -C {path} log -1 --oneline || true; }}"  # an empty repository has none
