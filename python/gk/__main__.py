"""The `gk` command."""

import signal
import sys

from . import _gk


def main() -> None:
    # Python's own handler would do nothing until the command had ended.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    sys.exit(_gk.command(["gk", *sys.argv[1:]], [sys.executable, "-P", "-m", "gk"]))


if __name__ == "__main__":
    main()
