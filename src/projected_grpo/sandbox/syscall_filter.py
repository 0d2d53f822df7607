"""The seccomp program for graded code. What is not listed fails: sockets, signals to others, ptrace, chmod, setsid."""

import errno
import os
import struct

ARCHITECTURES = {"x86_64": 0xC000003E, "aarch64": 0xC00000B7}

# Numbers on (x86_64, aarch64). Landlock decides which paths these may touch.
# fmt: off
HARMLESS: dict[str, tuple[int, int | None]] = {
    "read": (0, 63), "write": (1, 64), "readv": (19, 65), "writev": (20, 66), "pread64": (17, 67),
    "pwrite64": (18, 68), "lseek": (8, 62), "close": (3, 57), "close_range": (436, 436), "dup": (32, 23),
    "dup2": (33, None), "dup3": (292, 24), "pipe": (22, None), "pipe2": (293, 59), "stat": (4, None),
    "lstat": (6, None), "fstat": (5, 80), "newfstatat": (262, 79), "statx": (332, 291), "access": (21, None),
    "faccessat": (269, 48), "faccessat2": (439, 439), "readlink": (89, None), "readlinkat": (267, 78),
    "getdents64": (217, 61), "getcwd": (79, 17), "chdir": (80, 49), "ftruncate": (77, 46), "fsync": (74, 82),
    "unlink": (87, None), "unlinkat": (263, 35), "rename": (82, None), "renameat": (264, 38), "poll": (7, None),
    "ppoll": (271, 73), "select": (23, None), "pselect6": (270, 72), "sendmsg": (46, 211), "mmap": (9, 222),
    "munmap": (11, 215), "mremap": (25, 216), "mprotect": (10, 226), "madvise": (28, 233), "brk": (12, 214),
    "futex": (202, 98), "rt_sigaction": (13, 134), "rt_sigprocmask": (14, 135), "rt_sigreturn": (15, 139),
    "sigaltstack": (131, 132), "restart_syscall": (219, 128), "setitimer": (38, 103), "alarm": (37, None),
    "nanosleep": (35, 101), "clock_nanosleep": (230, 115), "clock_gettime": (228, 113), "clock_getres": (229, 114),
    "gettimeofday": (96, 169), "times": (100, 153), "getrusage": (98, 165), "getrandom": (318, 278),
    "getpid": (39, 172), "getppid": (110, 173), "gettid": (186, 178), "getuid": (102, 174), "geteuid": (107, 175),
    "getgid": (104, 176), "getegid": (108, 177), "uname": (63, 160), "sched_yield": (24, 124),
    "sched_getaffinity": (204, 123), "execve": (59, 221), "wait4": (61, 260), "waitid": (247, 95), "exit": (60, 93),
    "exit_group": (231, 94), "arch_prctl": (158, None), "set_tid_address": (218, 96), "set_robust_list": (273, 99),
    "rseq": (334, 293),
}
# fmt: on
STARTS_A_TASK = {"clone": (56, 220), "fork": (57, None), "vfork": (58, None)}
OPEN, OPENAT, FCNTL, IOCTL, PRLIMIT, CLONE3 = (2, None), (257, 56), (72, 25), (16, 29), (302, 261), (435, 435)
SENDS_A_SIGNAL = {"kill": (62, 129), "tkill": (200, 130), "tgkill": (234, 131), "rt_sigqueueinfo": (129, 138)}
SECCOMP = {"x86_64": 317, "aarch64": 277}

# F_SETOWN and its ioctl twins are left out, as they would let the kernel signal another process.
FCNTL_COMMANDS = (0, 1, 2, 3, 4, 1030)  # duplicate a descriptor, get and set its flags
IOCTL_REQUESTS = (0x5401, 0x5421, 0x5450, 0x5451)  # TCGETS, FIONBIO, FIONCLEX, FIOCLEX

ALLOW, ASK_SERVER, FAIL = 0x7FFF0000, 0x7FC00000, 0x00050000
Program = list[bytes]


def _instruction(code: int, operand: int, skip_if_false: int = 0) -> Program:
    return [struct.pack("HBBI", code, 0, skip_if_false, operand)]


def _load(offset: int) -> Program:
    return _instruction(0x20, offset)


def _load_argument(index: int, high_half: bool = False) -> Program:
    return _load(16 + 8 * index + 4 * high_half)


def _answer(action: int) -> Program:
    return _instruction(0x06, action)


def _if_equal(value: int | None, body: Program) -> Program:
    return [] if value is None else _instruction(0x15, value, len(body)) + body


def without_signals_to(machine: str, targets: tuple[int, ...]) -> bytes:
    """A program that allows everything else."""
    column = list(ARCHITECTURES).index(machine)
    allow, deny = _answer(ALLOW), _answer(FAIL | errno.EPERM)
    by_target = _load_argument(0) + [step for target in targets for step in _if_equal(target % 2**32, deny)] + allow
    by_number = [step for numbers in SENDS_A_SIGNAL.values() for step in _if_equal(numbers[column], by_target)]
    return b"".join(_load(0) + by_number + allow)


def build(machine: str) -> bytes:
    column = list(ARCHITECTURES).index(machine)
    allow, deny = _answer(ALLOW), _answer(FAIL | errno.EPERM)

    def only(argument: int, values: tuple[int, ...]) -> Program:
        return _load_argument(argument) + [step for value in values for step in _if_equal(value, allow)] + deny

    def truncates_only_to_write(argument: int) -> Program:
        # Before Linux 6.2, Landlock lets O_TRUNC empty a file that may only be read.
        masked = _load_argument(argument) + _instruction(0x54, os.O_TRUNC | 3)
        return masked + _if_equal(os.O_TRUNC, deny) + _if_equal(os.O_TRUNC | 3, deny) + allow

    reads_limits_only = _load_argument(2, high_half=True) + _if_equal(0, only(2, (0,))) + deny
    rules = [
        *((numbers, allow) for numbers in HARMLESS.values()),
        *((numbers, _answer(ASK_SERVER)) for numbers in STARTS_A_TASK.values()),
        (CLONE3, _answer(FAIL | errno.ENOSYS)),  # the C library then falls back on clone
        (OPEN, truncates_only_to_write(1)),
        (OPENAT, truncates_only_to_write(2)),
        (FCNTL, only(1, FCNTL_COMMANDS)),
        (IOCTL, only(1, IOCTL_REQUESTS)),
        (PRLIMIT, reads_limits_only),
    ]
    by_number = _load(0) + [step for numbers, body in rules for step in _if_equal(numbers[column], body)] + deny
    other_architecture = [struct.pack("HBBI", 0x15, 1, 0, ARCHITECTURES[machine]), *deny]
    return b"".join(_load(4) + other_architecture + by_number)
