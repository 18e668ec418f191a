"""What the benchmark scripts share: their command line, running a program, and the rows of their tables."""

import argparse
import math
import re
import subprocess
from collections.abc import Callable, Iterable
from pathlib import Path

BENCHES = Path(__file__).resolve().parent
TIMES_HEADER = "| Work | gk, ms | Peer, ms | Peer / gk | Target |\n|---|---|---|---|---|"


def workload(name: str) -> Path:
    return BENCHES / "workloads" / f"{name}.gk"


def output(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def peak_memory(pid: int) -> int:
    """The most bytes that a child has had resident so far, or 0 once it has ended."""
    found = re.search(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{pid}/status").read_text())
    return 1024 * int(found[1]) if found else 0


def command_line(description: str | None, rows: Iterable[str] = ()) -> argparse.ArgumentParser:
    """It takes `--gk`, and the names of `rows` if there are any."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--gk", type=Path, default=BENCHES.parent / "target/release/gk", help="the binary to time")
    names = list(rows)

    def known(name: str) -> str:
        if name not in names:
            raise argparse.ArgumentTypeError(f"there is no row {name}")
        return name

    if names:
        about = f"any of {', '.join(names)}; all by default"
        parser.add_argument("rows", nargs="*", type=known, default=names, metavar="ROW", help=about)
    return parser


def verdict(ratio: float, target: float | None) -> str:
    return f"{target}{'' if ratio >= target else ', missed'}" if target else ""


def show(title: str, own: float, peer: str, other: float, target: float | None) -> None:
    """One row under `TIMES_HEADER`, from seconds."""
    ratio = other / own
    print(
        f"| {title} | {1e3 * own:.4g} | {peer} {1e3 * other:.4g} | {ratio:.2f} | {verdict(ratio, target)} |", flush=True
    )


def show_scaling(sizes: dict[str, int], measure: Callable[[str, int], tuple[float, int]]) -> None:
    """`measure` gives a workload's seconds and peak bytes at a size. A tiny run shows the bytes that are not data."""
    print("\n| Ten times the data | Time | Peak memory |\n|---|---|---|")
    for name, size in sizes.items():
        larger = round(size * math.sqrt(10)) if name == "stencil" else 10 * size
        (_, idle), (seconds, peak), (more_seconds, more_peak) = (measure(name, n) for n in (16, size, larger))
        print(f"| {name} | {more_seconds / seconds:.1f} | {(more_peak - idle) / (peak - idle):.1f} |", flush=True)
