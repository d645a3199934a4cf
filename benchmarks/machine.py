"""Say what the figures that follow were measured on."""

import os
import platform
import re
from importlib.metadata import version
from pathlib import Path

cpuinfo = Path("/proc/cpuinfo")
named = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
libraries = ", ".join(f"{name} {version(name)}" for name in ("numpy", "httpx", "pydantic"))
print(f"{named[1] if named else platform.machine()}, {os.cpu_count()} cores, {platform.system()}.")
print(f"Python {platform.python_version()}, {libraries}.")
print("Times are the CPU time of one process, and each ratio's baseline is from the same run.\n")
