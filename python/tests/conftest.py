"""`GK_REQUIRE` lists what must be there, such as `torch,cuda`. Other tests that lack a library or a GPU are skipped."""

import importlib
import os
import subprocess
import sys
import textwrap

import gk
import pytest

SOURCE = """
    struct Particle { pos: [f32; 3], mass: f32 }
    /// Adds `a` times `x` to `y`.
    kernel saxpy(a: f32, x: &[f32; n], y: &mut [f32; n]) for i in 0..n { y[i] += a * x[i]; }
    kernel add<T>(x: &[T; m, n], y: &mut [T; m, n]) for i in 0..m, j in 0..n { y[i, j] += x[i, j]; }
    kernel poke(a: &mut [f32], at: i64) for i in 0..1 { a[at + i] = 1.0; }
    fn total<T>(x: &[T; ..]) -> T { sum(x) }
    fn same<T, const R>(x: Array<T, R>) -> Array<T, R> { x }
    fn copied<T, const R>(x: Array<T, R>) -> Array<T, R> { copy(x) }
    fn twice(x: &[f32], y: &mut [f32]) { let sums = x + x; y[..] = sums; }
"""


def is_required(name):
    return name in os.environ.get("GK_REQUIRE", "").split(",")


def library(name):
    return importlib.import_module(name) if is_required(name) else pytest.importorskip(name)


def need_gpu():
    if not is_required("cuda") and "cuda:0" not in gk.devices():
        pytest.skip("there is no GPU")


@pytest.fixture(params=["cpu", "debug"])
def module(request):
    return gk.compile(SOURCE, device=request.param)


@pytest.fixture
def python(tmp_path):
    """Runs code in a new interpreter, which must end well, and gives what it has printed."""

    def run(code):
        code = f"import gk, numpy as np\nmodule = gk.compile({SOURCE!r})\n{textwrap.dedent(code)}"
        done = subprocess.run(
            [sys.executable, "-c", code], capture_output=True, text=True, timeout=120, cwd=tmp_path, check=False
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run
