"""The sizes of this machine's memory."""

import os
from pathlib import Path


def memory_bytes() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def largest_cache_bytes() -> int:
    """0 where the system does not say, as only Linux does."""
    sizes = Path("/sys/devices/system/cpu/cpu0/cache").glob("index*/size")
    return max((int(path.read_text().rstrip("K\n")) << 10 for path in sizes), default=0)
