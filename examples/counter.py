"""Holds state in memory and on disk, and carries on in its own way in each fork."""

import json
import random
import secrets
import time
from pathlib import Path

IDENTITY = Path("/run/ramet/identity.json")
JOURNAL = Path("journal.txt")


def main() -> None:
    in_memory = secrets.token_hex(4)
    total = sum(range(101))
    JOURNAL.write_text(f"parent:{total}")
    started_as = IDENTITY.read_text()
    print(f"holding {in_memory} in memory, and '{JOURNAL.read_text()}' on disk", flush=True)

    while IDENTITY.read_text() == started_as:
        time.sleep(0.05)

    index = json.loads(IDENTITY.read_text())["index"]
    with JOURNAL.open("a") as journal:
        journal.write(f" child{index}:{total * (index + 2)}")
    print(f"memory {in_memory}   disk '{JOURNAL.read_text()}'   random() {random.random():.6f}")


if __name__ == "__main__":
    main()
