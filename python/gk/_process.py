"""What gk asks of the process when it is imported."""

import atexit
import os
import sys
import threading

from . import _gk, _magic
from ._errors import Error


def _in_child() -> None:
    _gk.after_fork()
    _gk.set_main_thread(threading.get_ident())


def _at_exit() -> None:
    """Hands over what kernels have printed, and shows a fault that no call has met."""
    try:
        _gk.sync()
    except Error as error:
        print(error, file=sys.stderr)


def prepare() -> None:
    _gk.search_packages([folder for folder in sys.path if isinstance(folder, str)])
    _gk.set_main_thread(threading.main_thread().ident or 0)
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=_gk.before_fork, after_in_child=_in_child)
    atexit.register(_at_exit)
    _magic.load_into_running_shell()
