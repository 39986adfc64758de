"""The seccomp filter that keeps a program to one process, with no sockets and no memory outside its own limit."""

import errno
import platform
import struct
import sys

_MACHINES = ("x86_64", "aarch64")
# Each pair is for the machines above, as in the kernel's headers. None is a call that the machine lacks.
_ARCHITECTURE = (0xC000003E, 0xC00000B7)
_CLONE = (56, 220)
_REFUSED = {
    "fork": (57, None),
    "vfork": (58, None),
    # A network namespace does not hold every kind of socket: a virtual machine's link to its host is one that escapes.
    "socket": (41, 198),
    "io_uring_setup": (425, 425),
    "unshare": (272, 97),
    "ptrace": (101, 117),
    "process_vm_writev": (311, 271),
    "pidfd_getfd": (438, 438),
    # The user's keys are kept outside any namespace.
    "add_key": (248, 217),
    "request_key": (249, 218),
    "keyctl": (250, 219),
    # These hold memory that the limit on address space does not count.
    "memfd_create": (319, 279),
    "memfd_secret": (447, 447),
    "shmget": (29, 194),
    "semget": (64, 190),
    "msgget": (68, 186),
}
_CLONE3 = 435
_CLONE_THREAD = 0x10000
_X32_CALLS = 0x40000000

# Instructions of the Berkeley Packet Filter, the fields that it can load, and its verdicts.
_LOAD, _IF_EQUAL, _IF_AT_LEAST, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x35, 0x45, 0x06
_NUMBER_FIELD, _ARCHITECTURE_FIELD, _FIRST_ARGUMENT = 0, 4, 16
_ALLOW, _FAIL_WITH = 0x7FFF0000, 0x00050000


def syscall_filter() -> bytes | None:
    """The compiled filter, or None on a machine whose calls are not listed here."""
    if sys.platform != "linux" or platform.machine() not in _MACHINES:
        return None
    machine = _MACHINES.index(platform.machine())
    refuse = (_RETURN, 0, 0, _FAIL_WITH | errno.EPERM)
    # An instruction is its code, how many to skip if it holds, how many if it does not, and its operand.
    program = [(_LOAD, 0, 0, _ARCHITECTURE_FIELD), (_IF_EQUAL, 1, 0, _ARCHITECTURE[machine]), refuse]
    program += [(_LOAD, 0, 0, _NUMBER_FIELD), (_IF_AT_LEAST, 0, 1, _X32_CALLS), refuse]
    for numbers in _REFUSED.values():
        if (number := numbers[machine]) is not None:
            program += [(_IF_EQUAL, 0, 1, number), refuse]
    # A filter cannot see the flags of clone3. Told that it does not exist, the C library uses clone.
    program += [(_IF_EQUAL, 0, 1, _CLONE3), (_RETURN, 0, 0, _FAIL_WITH | errno.ENOSYS)]
    # Threads stay, as contest programs start one to get a deeper stack.
    program += [(_IF_EQUAL, 0, 3, _CLONE[machine]), (_LOAD, 0, 0, _FIRST_ARGUMENT), (_IF_ANY_BIT, 1, 0, _CLONE_THREAD)]
    program += [refuse, (_RETURN, 0, 0, _ALLOW)]
    return b"".join(struct.pack("HBBI", *instruction) for instruction in program)
