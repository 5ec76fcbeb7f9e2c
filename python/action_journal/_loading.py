"""Keeps a fork out of the work that is put off until it is first needed.

Pydantic is slow to import, and its core sets parts of itself up at their first use. A child that
was forked while another thread did either would wait for that thread, which it does not have.
"""

# A fork takes the lock of the later import first, and whoever holds ours may need the lock of
# the thread pools or of logging.
import concurrent.futures.thread  # noqa: F401
import functools
import logging  # noqa: F401
import threading
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from ._forks import at_fork

LOADING = threading.RLock()

at_fork(before=LOADING.acquire, after_in_parent=LOADING.release, after_in_child=LOADING.release)


@dataclass(frozen=True)
class _Sample:
    at: datetime
    anything: Any


@functools.cache
def load_pydantic() -> None:
    """Imports what this package uses of it, and has it write and read what our records hold."""
    with LOADING:
        from pydantic import AnyUrl, BaseModel, RootModel, Secret, TypeAdapter  # noqa: F401

        adapter = TypeAdapter(list[_Sample])
        adapter.validate_json(adapter.dump_json([_Sample(datetime.now(UTC), (0, ""))]))
