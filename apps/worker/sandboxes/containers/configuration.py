"""Creating a container: its user, its mounts and its limits."""

import os
import re
import secrets
from pathlib import Path
from typing import Any

from django.conf import settings

from apps.worker.sandboxes.containers import engine
from apps.worker.sandboxes.containers.mount_sources import MountSources
from apps.worker.sandboxes.protocol import SandboxSpec
from apps.worker.sandboxes.run_folder import RunFolder
from sandgate_sandbox import java_files, provided_files
from sandgate_sandbox.bubblewrap import IN_MEMORY, SCRATCH_BYTES, Mount
from sandgate_sandbox.command_lines import module_command
from sandgate_sandbox.errors import SandboxError
from sandgate_sandbox.local_tree import LocalTree
from sandgate_sandbox.places import CA_BUNDLE, CODE, HOME, WORKSPACE

OWN_BUNDLE = f"{CODE}/bundle.pem"  # Sandgate's certificates, at a path that no package replaces
# What a package manager needs to unpack files that belong to several users
INSTALLERS_CAPABILITIES = ["CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "KILL", "SETGID", "SETUID"]


def create_container(spec: SandboxSpec, image: engine.Image, image_id: str, runtime: str, sources: MountSources) -> str:
    """Create a container without starting it, and return its id."""
    folder = RunFolder(spec.run_id)
    facts = engine.facts()
    uid, gid = _user_for(spec, folder, facts)
    mounts = []
    for mount in sources.mounts:
        if not mount.target.startswith(CODE):  # a container is found by its labels, so it needs no owner's mount
            mounts.append(_mount(spec, mount, sources.paths[mount.target]))
    etc = {} if spec.is_system else provided_files.etc_files(uid, gid)
    mounts += _provide_files(folder, spec, image.python, etc)
    in_memory = {"/tmp", HOME, WORKSPACE} - {each["Target"] for each in mounts}
    memory = spec.size.memory_bytes
    nano_cpus = min(spec.size.cpus, facts["NCPU"]) * 10**9 if facts.get("CpuCfsQuota") else None
    with engine.api() as api:
        host_config = api.create_host_config(
            network_mode="none",
            cap_drop=["ALL"],
            cap_add=INSTALLERS_CAPABILITIES if spec.is_system else None,
            security_opt=["no-new-privileges"],
            read_only=not spec.is_system,
            mounts=mounts,
            tmpfs=dict.fromkeys(in_memory, f"rw,exec,nosuid,nodev,mode=1777,size={SCRATCH_BYTES}"),
            shm_size=SCRATCH_BYTES,
            mem_limit=memory,
            memswap_limit=memory,
            pids_limit=settings.SANDBOX_PROCESSES,
            nano_cpus=nano_cpus,
            runtime=runtime or None,
            init=False,
            log_config={"type": "none"},  # or the engine would keep all output, unsealed
            auto_remove=True,
        )
        command = [*module_command(image.python, "stream_supervisor"), str(settings.LEASE_SECONDS)]
        return api.create_container(
            image_id,
            command[1:],
            entrypoint=command[:1],
            user=f"{uid}:{gid}",
            hostname="sandbox",
            working_dir="/",
            stdin_open=True,  # it closes with our connection, which ends the supervisor
            healthcheck={"test": ["NONE"]},
            labels=engine.labels(spec.run_id),
            host_config=host_config,
            use_config_proxy=False,
        )["Id"]


def _user_for(spec: SandboxSpec, folder: RunFolder, facts: dict[str, Any]) -> tuple[int, int]:
    """Return the container's uid and gid."""
    user = folder.user
    # In a rootless engine, root is the user who runs it.
    is_rootless = any("rootless" in option for option in facts.get("SecurityOptions") or ())
    if is_rootless or spec.is_system:
        return 0, 0
    if user:
        return user.uid, user.gid
    return os.geteuid(), os.getegid()


def _bind(source: Path | str, target: str, is_writable: bool = False) -> dict[str, Any]:
    return {"Type": "bind", "Source": str(source), "Target": target, "ReadOnly": not is_writable}


def _mount(spec: SandboxSpec, mount: Mount, source: str) -> dict[str, Any]:
    if mount.overlay is None:
        return _bind(source, mount.target, mount.writable)
    folder = RunFolder(spec.run_id)
    changes = mount.overlay
    if changes == IN_MEMORY:  # an engine's overlay needs a real folder
        changes = str(folder.rehearsal / "home")
        for name in ("upper", "work"):
            LocalTree(folder.rehearsal, folder.user).make_folder(f"home/{name}")
    if re.search(r"[,:\\]", source + changes):
        raise SandboxError("the engine can't lay an overlay over a path that has a comma, a colon or a backslash")
    layers = f"lowerdir={source},upperdir={changes}/upper,workdir={changes}/work,userxattr"
    with engine.api() as api:
        options = {"type": "overlay", "device": "overlay", "o": layers}
        volume = api.create_volume(f"sandgate-{secrets.token_hex(8)}", "local", options, engine.labels(spec.run_id))
    return {"Type": "volume", "Source": volume["Name"], "Target": mount.target, "VolumeOptions": {"NoCopy": True}}


def _provide_files(folder: RunFolder, spec: SandboxSpec, python: str, etc: dict[str, bytes]) -> list[dict[str, Any]]:
    """Write Sandgate's own files into the run's folder, and return the mounts that put them into a container."""
    files = java_files.added_to({**spec.files, OWN_BUNDLE: spec.files.get(CA_BUNDLE, b"")})
    code = provided_files.code_files(python)
    for path in [path for path in files if path.startswith(f"{CODE}/")]:
        code[path.removeprefix(f"{CODE}/")] = files.pop(path)
    # A package may replace the system's certificates, so nothing is mounted in /etc while packages are installed.
    single_files = {**etc, **files} if etc else {}
    folder.provided.mkdir(exist_ok=True)
    for name, content in code.items():
        _write_if_changed(folder.provided, f"code/{name}", content)
    mounts = [_bind(folder.provided / "code", CODE)]
    for path, content in single_files.items():
        name = path.lstrip("/")
        _write_if_changed(folder.provided, name, content)
        mounts.append(_bind(folder.provided / name, path))
    return mounts


def _write_if_changed(folder: Path, name: str, content: bytes) -> None:
    path = folder / name
    if not path.exists() or path.read_bytes() != content:
        LocalTree(folder).write(name, [content], is_executable=content.startswith(b"#!"))
