"""The `%%gk` cell magic of IPython and Jupyter."""

import sys
from typing import Any

from ._errors import refusal
from ._module import checked, public_items


def load_ipython_extension(shell: Any) -> None:
    """Adds `%%gk` to a shell. Importing gk in one does that too."""

    def gk(line: str, cell: str) -> None:
        """Checks the cell and runs its statements. Its items become variables, or with `%%gk NAME` one module."""
        name = line.strip()
        if name and not name.isidentifier():
            raise refusal(f"`%%gk` takes a name for the module, or nothing, and not `{name}`")
        # The empty line stands for the magic's own, so that errors have the cell's line numbers.
        script, module = checked("<cell>", f"\n{cell}", None, ())
        shell.user_ns.update({name: module} if name else public_items(module))
        script.run()

    shell.register_magic_function(gk, "cell")


def load_into_running_shell() -> None:
    get_shell = getattr(sys.modules.get("IPython"), "get_ipython", None)
    if get_shell and (shell := get_shell()):
        load_ipython_extension(shell)
