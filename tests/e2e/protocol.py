"""The numbers of the agent's requests that tests interfere with."""

OP_FREEZE = 3
OP_RESEED = 16
OP_CLOCK = 17
OP_HOSTNAME = 19
OP_BOOT_ID = 20
