"""Runs a command under a seccomp filter that kills it for mapping anonymous executable memory."""

import ctypes
import os
import struct
import sys

LOAD, IF_EQUAL, IF_ANY_BIT, RETURN = 0x20, 0x15, 0x45, 0x06
SYS_MMAP, PROT_EXEC, MAP_ANONYMOUS = 9, 4, 0x20
PR_SET_SECCOMP, PR_SET_NO_NEW_PRIVS, SECCOMP_MODE_FILTER = 22, 38, 2
STEPS = (
    (LOAD, 0, 0, 0),
    (IF_EQUAL, 0, 5, SYS_MMAP),
    (LOAD, 0, 0, 32),  # the third argument
    (IF_ANY_BIT, 0, 3, PROT_EXEC),
    (LOAD, 0, 0, 40),
    (IF_ANY_BIT, 0, 1, MAP_ANONYMOUS),
    (RETURN, 0, 0, 0x80000000),
    (RETURN, 0, 0, 0x7FFF0000),
)

steps = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in STEPS))
program = struct.pack("HP", len(STEPS), ctypes.addressof(steps))
prctl = ctypes.CDLL(None).prctl
assert prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0
assert prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, program) == 0
os.execvp(sys.argv[1], sys.argv[1:])
