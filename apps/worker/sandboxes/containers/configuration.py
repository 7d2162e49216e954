"""What the engine is asked for."""

import os
import re
import secrets
from pathlib import Path
from typing import Any

from django.conf import settings

from apps.worker.sandboxes.containers import engine
from apps.worker.sandboxes.containers.pins import Pins
from apps.worker.sandboxes.protocol import SandboxError, SandboxSpec
from apps.worker.sandboxes.run_folder import RunFolder
from sandgate_sandbox import shipped
from sandgate_sandbox.bubblewrap import SCRATCH_BYTES, Mount
from sandgate_sandbox.local_tree import LocalTree
from sandgate_sandbox.places import BUNDLE, CODE, HOME, WORKSPACE

OWN_BUNDLE = f"{CODE}/bundle.pem"
# What a package manager needs to unpack files that belong to several users
INSTALLERS_CAPABILITIES = ["CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "KILL", "SETGID", "SETUID"]


def create_container(spec: SandboxSpec, image: engine.Image, image_id: str, runtime: str, pins: Pins) -> str:
    folder, facts = RunFolder(spec.run_id), engine.facts()
    # In a rootless engine, root is the user who runs it.
    is_rootless = any("rootless" in option for option in facts.get("SecurityOptions") or ())
    ours = (user.uid, user.gid) if (user := folder.user) else (os.geteuid(), os.getegid())
    uid, gid = (0, 0) if is_rootless or spec.is_system else ours
    mounts = [_mount(spec, each, pins.sources[each.target]) for each in pins.mounts if not each.target.startswith(CODE)]
    mounts += _ship(folder, spec, image.python, {} if spec.is_system else shipped.etc_files(uid, gid))
    unshared = {"/tmp", HOME, WORKSPACE} - {each["Target"] for each in mounts}
    memory = spec.size.memory_bytes
    with engine.asking() as api:
        host = api.create_host_config(
            network_mode="none",
            cap_drop=["ALL"],
            cap_add=INSTALLERS_CAPABILITIES if spec.is_system else None,
            security_opt=["no-new-privileges"],
            read_only=not spec.is_system,
            mounts=mounts,
            tmpfs=dict.fromkeys(unshared, f"rw,exec,nosuid,nodev,mode=1777,size={SCRATCH_BYTES}"),
            shm_size=SCRATCH_BYTES,
            mem_limit=memory,
            memswap_limit=memory,
            pids_limit=settings.SANDBOX_PROCESSES,
            nano_cpus=min(spec.size.cpus, facts["NCPU"]) * 10**9 if facts.get("CpuCfsQuota") else None,
            runtime=runtime or None,
            init=False,
            log_config={"type": "none"},  # or the engine would keep all output, unsealed
            auto_remove=True,
        )
        command = [*shipped.module_command(image.python, "carried"), str(settings.LEASE_SECONDS)]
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
            host_config=host,
            use_config_proxy=False,
        )["Id"]


def _bind(source: Path | str, target: str, is_writable: bool = False) -> dict[str, Any]:
    return {"Type": "bind", "Source": str(source), "Target": target, "ReadOnly": not is_writable}


def _mount(spec: SandboxSpec, mount: Mount, source: str) -> dict[str, Any]:
    if mount.overlay is None:
        return _bind(source, mount.target, mount.writable)
    folder = RunFolder(spec.run_id)
    if not (changes := mount.overlay):
        changes = str(folder.rehearsal / "home")
        for name in ("upper", "work"):
            LocalTree(folder.rehearsal, folder.user).make_folder(f"home/{name}")
    if re.search(r"[,:\\]", source + changes):
        raise SandboxError("the engine can't lay an overlay over a path that has a comma, a colon or a backslash")
    layers = f"lowerdir={source},upperdir={changes}/upper,workdir={changes}/work,userxattr"
    with engine.asking() as api:
        options = {"type": "overlay", "device": "overlay", "o": layers}
        volume = api.create_volume(f"sandgate-{secrets.token_hex(8)}", "local", options, engine.labels(spec.run_id))
    return {"Type": "volume", "Source": volume["Name"], "Target": mount.target, "VolumeOptions": {"NoCopy": True}}


def _ship(folder: RunFolder, spec: SandboxSpec, python: str, etc: dict[str, bytes]) -> list[dict[str, Any]]:
    """A package may replace the system's certificates, so none is mounted over them while packages are installed."""
    bundle = spec.files.get(BUNDLE, b"")
    code = {**shipped.code_files(python), OWN_BUNDLE.removeprefix(f"{CODE}/"): bundle}
    single = {**etc, BUNDLE: bundle} if etc else {}
    folder.shipped.mkdir(exist_ok=True)
    tree = LocalTree(folder.shipped)
    for name, content in {**{f"code/{name}": code[name] for name in code}, **single}.items():
        if not ((path := folder.shipped / name.lstrip("/")).exists() and path.read_bytes() == content):
            tree.write(name.lstrip("/"), [content], is_executable=content.startswith(b"#!"))
    return [_bind(folder.shipped / "code", CODE), *(_bind(f"{folder.shipped}{path}", path) for path in single)]
