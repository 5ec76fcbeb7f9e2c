"""Keeps a fork out of the work that is put off until it is first needed.

Pydantic is slow to import. A child that was forked while another thread imported it would wait for
that thread, which it does not have.
"""

# A fork takes the lock of the later import first, and whoever holds ours may need these two's.
import concurrent.futures.thread  # noqa: F401
import logging  # noqa: F401
import os
import threading

LOADING = threading.RLock()

os.register_at_fork(
    before=LOADING.acquire, after_in_parent=LOADING.release, after_in_child=LOADING.release
)
