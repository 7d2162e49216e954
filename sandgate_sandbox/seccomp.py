"""The system-call filter, as a classic BPF program."""

from __future__ import annotations

import ctypes
import errno
import socket
import struct

LOAD, JUMP_IF_EQUAL, JUMP_IF_AT_LEAST, JUMP_IF_ANY_BIT, RETURN = 0x20, 0x15, 0x35, 0x45, 0x06
ALLOW, KILL, FAIL_WITH = 0x7FFF0000, 0x80000000, 0x00050000
NUMBER, ARCHITECTURE, FIRST_ARGUMENT, SECOND_ARGUMENT = 0, 4, 16, 24  # offsets in seccomp_data
PR_SET_SECCOMP, PR_SET_NO_NEW_PRIVS, MODE_FILTER = 22, 38, 2
X32_BIT = 0x40000000
CLONE_NEWUSER = 0x10000000
TIOCSTI, TIOCLINUX = 0x5412, 0x541C

MACHINES = ("x86_64", "aarch64")
# Each pair holds the numbers for MACHINES, in that order.
AUDIT_ARCH = (0xC000003E, 0xC00000B7)
CLONE, CLONE3, IOCTL, SOCKET = (56, 220), (435, 435), (16, 29), (41, 198)
DENIED = {
    # Reading or steering another process
    "ptrace": (101, 117),
    "process_vm_readv": (310, 270),
    "process_vm_writev": (311, 271),
    "pidfd_getfd": (438, 438),
    # Rearranging namespaces and mounts
    "unshare": (272, 97),
    "setns": (308, 268),
    "mount": (165, 40),
    "umount2": (166, 39),
    "pivot_root": (155, 41),
    "open_tree": (428, 428),
    "move_mount": (429, 429),
    "fsopen": (430, 430),
    "fsconfig": (431, 431),
    "fsmount": (432, 432),
    "fspick": (433, 433),
    "mount_setattr": (442, 442),
    "open_by_handle_at": (304, 265),
    # Kernel state that namespaces don't separate, and common ways into the kernel
    "add_key": (248, 217),
    "request_key": (249, 218),
    "keyctl": (250, 219),
    "syslog": (103, 116),
    "bpf": (321, 280),
    "perf_event_open": (298, 241),
    "userfaultfd": (323, 282),
    "io_uring_setup": (425, 425),
    "io_uring_enter": (426, 426),
    "io_uring_register": (427, 427),
    "kexec_load": (246, 104),
    "kexec_file_load": (320, 294),
    "init_module": (175, 105),
    "finit_module": (313, 273),
    "delete_module": (176, 106),
}
# AF_VSOCK, for one, reaches the hypervisor even from an empty network namespace.
SOCKET_FAMILIES = (socket.AF_UNIX, socket.AF_INET, socket.AF_INET6, 16)  # 16 is AF_NETLINK

Instruction = tuple[int, int, int, int]


def program(machine: str) -> bytes:
    column = MACHINES.index(machine)
    refuse = FAIL_WITH | errno.EPERM
    instructions = [
        _load(ARCHITECTURE),
        (JUMP_IF_EQUAL, 1, 0, AUDIT_ARCH[column]),
        _return(KILL),
        _load(NUMBER),
        *_when(JUMP_IF_AT_LEAST, X32_BIT, [_return(KILL)]),
        # clone3 hides its flags from the filter. ENOSYS makes the C library use clone.
        *_when(JUMP_IF_EQUAL, CLONE3[column], [_return(FAIL_WITH | errno.ENOSYS)]),
    ]
    for numbers in DENIED.values():
        instructions += _when(JUMP_IF_EQUAL, numbers[column], [_return(refuse)])
    for call, argument, test, values, on_match, otherwise in (
        (CLONE, FIRST_ARGUMENT, JUMP_IF_ANY_BIT, (CLONE_NEWUSER,), refuse, ALLOW),
        (IOCTL, SECOND_ARGUMENT, JUMP_IF_EQUAL, (TIOCSTI, TIOCLINUX), refuse, ALLOW),
        (SOCKET, FIRST_ARGUMENT, JUMP_IF_EQUAL, SOCKET_FAMILIES, ALLOW, refuse),
    ):
        checks = [step for value in values for step in _when(test, value, [_return(on_match)])]
        instructions += _when(JUMP_IF_EQUAL, call[column], [_load(argument), *checks, _return(otherwise)])
    instructions.append(_return(ALLOW))
    return b"".join(struct.pack("HBBI", *instruction) for instruction in instructions)


def _load(offset: int) -> Instruction:
    return (LOAD, 0, 0, offset)


def _return(action: int) -> Instruction:
    return (RETURN, 0, 0, action)


def _when(test: int, value: int, body: list[Instruction]) -> list[Instruction]:
    return [(test, 0, len(body), value), *body]


def install(machine: str) -> None:
    """In this process and all that it starts, where bubblewrap isn't there to do it."""
    code = ctypes.create_string_buffer(text := program(machine))
    description = ctypes.create_string_buffer(struct.pack("HP", len(text) // 8, ctypes.addressof(code)))
    libc = ctypes.CDLL(None, use_errno=True)
    if libc.prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) or libc.prctl(PR_SET_SECCOMP, MODE_FILTER, description, 0, 0):
        raise OSError(ctypes.get_errno(), "The seccomp filter could not be installed")
