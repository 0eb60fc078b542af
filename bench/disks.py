"""A guest's disk, which is a chain of layers, beside the bare VMM's."""

from collections.abc import Iterator
from contextlib import closing
from functools import partial

from bare import Template
from driver import Row, create, in_turn, ramet
from starts import seconds_of

SIZE_MIB = 64
WORK = {
    "Writing": "rm -f data; dd if=/dev/zero of=data oflag=direct conv=fsync",
    "Reading": "dd if=data of=/dev/null iflag=direct",
}


def measure_disk(template: Template, rounds: int) -> Iterator[Row]:
    sandbox = create()
    with closing(template.restore(template.new_disk())) as vm:
        for work, script in WORK.items():
            command = ("/bin/sh", "-c", f"{script} bs=1M count={SIZE_MIB} status=none")
            yield in_turn(
                f"{work} {SIZE_MIB} MiB, past the guest's cache",
                2,
                rounds,
                partial(seconds_of, partial(ramet, "exec", sandbox, "--", *command)),
                partial(seconds_of, partial(vm.agent.run, *command)),
            )
    ramet("rm", sandbox)
