"""Runs code around a fork, on the systems that have one."""

import os
import sys
from collections.abc import Callable


def at_fork(**handlers: Callable[[], object]) -> None:
    """Takes the arguments of `os.register_at_fork`."""
    if sys.platform != "win32":
        os.register_at_fork(**handlers)
