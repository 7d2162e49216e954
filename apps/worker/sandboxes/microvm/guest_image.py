"""Building a guest from Debian's packages: a kernel, a small first file system, and a read-only root."""

import json
import lzma
import re
import shlex
import shutil
import subprocess
import tarfile
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from django.conf import settings

from apps.worker.sandboxes.protocol import SandboxError
from sandgate_sandbox import shipped
from sandgate_sandbox.places import CODE

KERNEL, INITRD, ROOT, FACTS = "kernel", "initrd", "root.squashfs", "guest.json"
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
    if missing := [package for program, package in TOOLS.items() if not shutil.which(program)]:
        raise SandboxError(f"it needs these Debian packages: {' '.join(missing)}")
    target = settings.GUEST_DIR
    target.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target) as name:
        draft = Path(name)
        _make_root(draft, [*PACKAGES, *["docker.io"] * with_docker, *packages], suite, mirror)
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
    command += [f"--include={','.join(packages)}", suite, "-", *filter(None, [mirror])]
    with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=draft) as bootstrap:
        packing = subprocess.run(["tar2sqfs", "-q", "-c", "lz4", ROOT], stdin=bootstrap.stdout, cwd=draft, check=False)
    if bootstrap.returncode or packing.returncode:
        raise SandboxError("its root could not be made; the lines above say why")


def _unpack_kernel(package: Path) -> tuple[bytes, dict[str, bytes]]:
    """Uncompressed, which saves an emulator seconds at each start."""
    kernel, modules = b"", {}
    with (
        subprocess.Popen(["dpkg-deb", "--fsys-tarfile", package], stdout=subprocess.PIPE) as unpacking,
        tarfile.open(fileobj=unpacking.stdout, mode="r|", bufsize=2**20) as files,
    ):
        for member in files:
            is_kernel = Path(member.name).name.startswith("vmlinuz")
            if member.isfile() and (is_kernel or re.search(MODULE_FOLDERS, member.name)):
                content = file.read() if (file := files.extractfile(member)) else b""
                if is_kernel:
                    start = content.find(b"\xfd7zXZ\0\0")
                    kernel = content if start < 0 else lzma.LZMADecompressor().decompress(content[start:])
                else:
                    name = Path(member.name).name.partition(".")[0]
                    modules[name] = lzma.decompress(content) if member.name.endswith(".xz") else content
    if not kernel:
        raise SandboxError("Debian's kernel package has no kernel")
    return kernel, modules


def _initrd(busybox: bytes, modules: dict[str, bytes]) -> bytes:
    def in_order(names: Sequence[str]) -> Iterator[str]:
        for name in (name for name in names if name in modules):  # the others are built in
            needs = re.search(rb"\0depends=([^\0]*)", modules[name])
            yield from in_order(needs[1].decode().split(",") if needs else ())
            yield name

    needed = list(dict.fromkeys(in_order(MODULES)))
    guest = shlex.join(shipped.module_command("/usr/bin/python3", "guest"))
    init = INIT.format(modules=" ".join(needed), code=CODE, guest=guest).encode()
    files = {"init": init, "busybox": busybox, **{f"{name}.ko": modules[name] for name in needed}}
    entries = [(name, 0o040755, b"") for name in ("dev", "lower", "changes", "root")]
    entries += [(name, 0o100755, content) for name, content in files.items()]
    return b"".join(_cpio_entry(*entry) for entry in [*entries, ("TRAILER!!!", 0, b"")])


def _cpio_entry(name: str, mode: int, content: bytes) -> bytes:
    fields = (0, mode, 0, 0, 1, 0, len(content), 0, 0, 0, 0, len(name) + 1, 0)
    header = b"070701" + b"".join(b"%08x" % each for each in fields) + name.encode() + b"\0"
    return header + bytes(-len(header) % 4) + content + bytes(-len(content) % 4)
