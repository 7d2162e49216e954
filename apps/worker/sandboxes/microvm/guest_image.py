"""Building a guest from Debian's packages: a kernel, a small first file system, and a read-only root."""

import json
import lzma
import re
import shlex
import shutil
import stat
import subprocess
import tarfile
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from django.conf import settings

from sandgate_sandbox.command_lines import module_command
from sandgate_sandbox.errors import SandboxError
from sandgate_sandbox.places import CODE

# The files of a built guest
KERNEL = "kernel"
INITRD = "initrd"
ROOT = "root.squashfs"
FACTS = "guest.json"

# The programs that a build needs, with the Debian package of each
TOOLS = {"mmdebstrap": "mmdebstrap", "tar2sqfs": "squashfs-tools-ng", "dpkg-deb": "dpkg"}
PACKAGES = ("bash", "busybox-static", "ca-certificates", "curl", "git", "python3", "python3-pip")
UNNEEDED = ("doc", "info", "locale", "man")
# The cloud kernel is smaller, but can't share folders by 9p.
FETCH_KERNEL = (
    'export APT_CONFIG="$MMDEBSTRAP_APT_CONFIG"; cd "$1/tmp" && apt-get -o APT::Sandbox::User=root download -qq '
    "$(apt-cache depends linux-image-amd64 | awk '/Depends: linux-image/ {print $2}') && mv linux-image*.deb kernel.deb"
)
MODULES = ("virtio_mmio", "virtio_blk", "virtio_console", "9pnet_virtio", "9p", "squashfs", "overlay")
MODULE_FOLDERS = (
    r"/kernel/(drivers/virtio/|drivers/(block|char)/virtio|net/9p/|fs/(9p|netfs|fscache|squashfs|overlayfs)/)"
)
INIT = """#!/busybox sh
set -e
/busybox mount -t devtmpfs dev /dev
for module in {modules}; do /busybox insmod /$module.ko; done
/busybox mount -t squashfs -o ro /dev/vda /lower
/busybox mount -t tmpfs -o mode=755 changes /changes
/busybox mkdir /changes/upper /changes/work
/busybox mount -t overlay -o lowerdir=/lower,upperdir=/changes/upper,workdir=/changes/work root /root
/busybox mkdir -p /root{code}
/busybox mount -t 9p -o trans=virtio,version=9p2000.L,ro,cache=loose code /root{code}
/busybox mount --move /dev /root/dev
exec /busybox switch_root /root {guest} "$@"
"""


@dataclass(frozen=True)
class Guest:
    folder: Path
    has_docker: bool


def built_guest() -> Guest:
    try:
        facts = json.loads((settings.GUEST_DIR / FACTS).read_text())
    except FileNotFoundError:
        raise SandboxError("this worker has no guest yet; run `sandgate build_guest` on it") from None
    return Guest(settings.GUEST_DIR, facts["docker"])


def build(*, with_docker: bool, packages: Sequence[str], suite: str, mirror: str | None) -> Path:
    missing = [package for program, package in TOOLS.items() if not shutil.which(program)]
    if missing:
        raise SandboxError(f"it needs these Debian packages: {' '.join(missing)}")
    all_packages = list(PACKAGES)
    if with_docker:
        all_packages.append("docker.io")
    all_packages += packages
    target = settings.GUEST_DIR
    target.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target) as name:
        draft = Path(name)
        _make_root(draft, all_packages, suite, mirror)
        kernel, modules = _unpack_kernel(draft / "kernel.deb")
        (draft / KERNEL).write_bytes(kernel)
        (draft / INITRD).write_bytes(_initrd((draft / "busybox").read_bytes(), modules))
        (draft / FACTS).write_text(json.dumps({"version": 1, "docker": with_docker, "suite": suite}))
        for each in (KERNEL, INITRD, ROOT, FACTS):  # running machines keep the files that they have open
            (draft / each).chmod(0o644)
            (draft / each).replace(target / each)
    target.chmod(0o755)
    return target


def _make_root(draft: Path, packages: list[str], suite: str, mirror: str | None) -> None:
    options = [f"--dpkgopt=path-exclude=/usr/share/{name}/*" for name in UNNEEDED]
    hooks = [FETCH_KERNEL, "download /tmp/kernel.deb kernel.deb", "download /bin/busybox busybox"]
    options += [f"--customize-hook={hook}" for hook in hooks]
    command = ["mmdebstrap", "--quiet", "--variant=apt", "--architectures=amd64", "--dpkgopt=force-unsafe-io", *options]
    command += [f"--include={','.join(packages)}", suite, "-"]
    if mirror:
        command.append(mirror)
    with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=draft) as bootstrap:
        packing = subprocess.run(["tar2sqfs", "-q", "-c", "lz4", ROOT], stdin=bootstrap.stdout, cwd=draft, check=False)
    if bootstrap.returncode or packing.returncode:
        raise SandboxError("its root could not be made; the lines above say why")


def _unpack_kernel(package: Path) -> tuple[bytes, dict[str, bytes]]:
    """Return the kernel and its modules by name, uncompressed, which saves an emulator seconds at each start."""
    kernel = b""
    modules = {}
    with (
        subprocess.Popen(["dpkg-deb", "--fsys-tarfile", package], stdout=subprocess.PIPE) as unpacking,
        tarfile.open(fileobj=unpacking.stdout, mode="r|", bufsize=2**20) as files,
    ):
        for member in files:
            file_name = Path(member.name).name
            is_kernel = file_name.startswith("vmlinuz")
            is_wanted = is_kernel or re.search(MODULE_FOLDERS, member.name)
            if not member.isfile() or not is_wanted:
                continue
            file = files.extractfile(member)
            content = file.read() if file else b""
            if is_kernel:
                kernel = _decompress_kernel(content)
            else:
                name = file_name.partition(".")[0]
                modules[name] = lzma.decompress(content) if file_name.endswith(".xz") else content
    if not kernel:
        raise SandboxError("Debian's kernel package has no kernel")
    return kernel, modules


def _decompress_kernel(vmlinuz: bytes) -> bytes:
    xz_start = vmlinuz.find(b"\xfd7zXZ\0\0")
    if xz_start < 0:
        return vmlinuz
    return lzma.LZMADecompressor().decompress(vmlinuz[xz_start:])


def _initrd(busybox: bytes, modules: dict[str, bytes]) -> bytes:
    """Return the first file system, as a cpio archive."""
    needed = list(dict.fromkeys(_in_loading_order(MODULES, modules)))  # each only once
    guest = shlex.join(module_command("/usr/bin/python3", "guest"))
    init = INIT.format(modules=" ".join(needed), code=CODE, guest=guest).encode()
    files = {"init": init, "busybox": busybox}
    for name in needed:
        files[f"{name}.ko"] = modules[name]
    entries = [_cpio_entry(name, stat.S_IFDIR | 0o755, b"") for name in ("dev", "lower", "changes", "root")]
    entries += [_cpio_entry(name, stat.S_IFREG | 0o755, content) for name, content in files.items()]
    entries.append(_cpio_entry("TRAILER!!!", 0, b""))
    return b"".join(entries)


def _in_loading_order(names: Sequence[str], modules: dict[str, bytes]) -> Iterator[str]:
    """Yield each of the modules after those that it depends on."""
    for name in names:
        if name not in modules:  # it is built into the kernel
            continue
        if depends := re.search(rb"\0depends=([^\0]*)", modules[name]):
            yield from _in_loading_order(depends[1].decode().split(","), modules)
        yield name


def _cpio_entry(name: str, mode: int, content: bytes) -> bytes:
    """Return one entry in cpio's "newc" format, whose parts are padded to a multiple of four bytes."""
    # inode, mode, uid, gid, links, time, size, four device numbers, the name's size, checksum
    fields = (0, mode, 0, 0, 1, 0, len(content), 0, 0, 0, 0, len(name) + 1, 0)
    header = b"070701" + b"".join(b"%08x" % each for each in fields) + name.encode() + b"\0"
    return header + bytes(-len(header) % 4) + content + bytes(-len(content) % 4)
