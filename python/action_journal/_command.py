"""The `journal` command."""

import signal
import sys

from . import _native


def main() -> int:
    # Python changes these at start-up. A program that `journal run` starts would inherit that,
    # and Python's own handler cannot run while the command does.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    if sys.platform != "win32":
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    return _native.run_command_line(sys.argv)
