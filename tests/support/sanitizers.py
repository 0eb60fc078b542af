"""Collects the reports of AddressSanitizer, LeakSanitizer and UBSan from a sanitized ramet."""

import re
from pathlib import Path

# LeakSanitizer stops all threads at an exit, and writes these about a thread that was just ending.
# They report no fault. A leak that the same check finds is still reported.
NOTICES = re.compile(
    r"^==\d+==(Unable to get registers from thread|Running thread) \d+.*\n", re.MULTILINE
)


def is_sanitized(binary: Path) -> bool:
    return b"__asan_init" in binary.read_bytes()


def environment(folder: Path) -> dict[str, str]:
    """The variables that make each sanitized process write its reports into this folder."""
    return {
        # The quarantine is small, because some tests bound the daemon's memory.
        "ASAN_OPTIONS": f"log_path={folder}/report:handle_abort=1:quarantine_size_mb=8",
        # GCC's UBSan ignores log_path beside ASan. So it aborts, and ASan reports the abort.
        "UBSAN_OPTIONS": f"log_path={folder}/report:halt_on_error=1:abort_on_error=1",
        "G_SLICE": "always-malloc",
    }


def take_reports(folder: Path) -> str:
    """Returns the reports that the folder holds, and removes them."""
    text = ""
    for path in sorted(folder.glob("report.*")):
        text += NOTICES.sub("", path.read_text(errors="replace"))
        path.unlink()
    return text
