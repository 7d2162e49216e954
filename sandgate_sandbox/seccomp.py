"""The system-call filter, as a classic BPF program."""

from __future__ import annotations

import ctypes
import errno
import socket
import struct

# BPF's operations
LOAD = 0x20
JUMP_IF_EQUAL = 0x15
JUMP_IF_AT_LEAST = 0x35
JUMP_IF_ANY_BIT = 0x45
RETURN = 0x06

# What a filter can return
ALLOW = 0x7FFF0000
KILL = 0x80000000
FAIL_WITH = 0x00050000  # the error's number goes in the low bits

# Offsets in seccomp_data
NUMBER = 0
ARCHITECTURE = 4
FIRST_ARGUMENT = 16
SECOND_ARGUMENT = 24

# The kernel's other constants
PR_SET_SECCOMP = 22
PR_SET_NO_NEW_PRIVS = 38
MODE_FILTER = 2
X32_BIT = 0x40000000
CLONE_NEWUSER = 0x10000000
TIOCSTI = 0x5412
TIOCLINUX = 0x541C
AF_NETLINK = 16

MACHINES = ("x86_64", "aarch64")
# Each pair holds the numbers for MACHINES, in that order.
AUDIT_ARCH = (0xC000003E, 0xC00000B7)
CLONE = (56, 220)
CLONE3 = (435, 435)
IOCTL = (16, 29)
SOCKET = (41, 198)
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
SOCKET_FAMILIES = (socket.AF_UNIX, socket.AF_INET, socket.AF_INET6, AF_NETLINK)

Instruction = tuple[int, int, int, int]  # the operation, how far to jump if true and if false, and the operand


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
    # These calls are judged by one argument.
    new_user_namespace = _when(JUMP_IF_ANY_BIT, CLONE_NEWUSER, [_return(refuse)])
    instructions += _when(JUMP_IF_EQUAL, CLONE[column], [_load(FIRST_ARGUMENT), *new_user_namespace, _return(ALLOW)])
    terminal_injection = _return_if_any((TIOCSTI, TIOCLINUX), refuse)
    instructions += _when(JUMP_IF_EQUAL, IOCTL[column], [_load(SECOND_ARGUMENT), *terminal_injection, _return(ALLOW)])
    known_family = _return_if_any(SOCKET_FAMILIES, ALLOW)
    instructions += _when(JUMP_IF_EQUAL, SOCKET[column], [_load(FIRST_ARGUMENT), *known_family, _return(refuse)])
    instructions.append(_return(ALLOW))
    return b"".join(struct.pack("HBBI", *instruction) for instruction in instructions)


def _load(offset: int) -> Instruction:
    return (LOAD, 0, 0, offset)


def _return(action: int) -> Instruction:
    return (RETURN, 0, 0, action)


def _when(test: int, value: int, body: list[Instruction]) -> list[Instruction]:
    """Run the body if the loaded word passes the test, and otherwise jump over it."""
    return [(test, 0, len(body), value), *body]


def _return_if_any(values: tuple[int, ...], action: int) -> list[Instruction]:
    instructions = []
    for value in values:
        instructions += _when(JUMP_IF_EQUAL, value, [_return(action)])
    return instructions


def install(machine: str) -> None:
    """Install the filter in this process and all that it starts. In a bubblewrap, bubblewrap does that."""
    code = program(machine)
    buffer = ctypes.create_string_buffer(code)
    instruction_count = len(code) // 8
    description = ctypes.create_string_buffer(struct.pack("HP", instruction_count, ctypes.addressof(buffer)))
    libc = ctypes.CDLL(None, use_errno=True)
    if libc.prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) or libc.prctl(PR_SET_SECCOMP, MODE_FILTER, description, 0, 0):
        raise OSError(ctypes.get_errno(), "The seccomp filter could not be installed")
