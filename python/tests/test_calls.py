import inspect
import pickle
import subprocess
import sys
from pathlib import Path

import gk
import numpy as np
import pytest
from conftest import library


def test_keywords_and_defaults():
    module = gk.compile("""
        fn line(x: f32, slope: f32 = 2.0, offset: f32 = 0.5, unit: str = "m") -> str { format("{} {unit}", slope * x + offset) }
        fn or_seven(x: Option<u8> = None) -> u8 { x.unwrap_or(7) }
    """)
    assert [module.line(1), module.line(1, offset=0), module.line(unit="km", x=0.1)] == ["2.5 m", "2.0 m", "0.7 km"]
    assert [module.or_seven(), module.or_seven(None), module.or_seven(3)] == [7, 7, 3]
    for args, named, words in [((), {}, "takes"), ((1,), {"x": 1}, "`x`"), ((1,), {"slop": 1}, "did you mean `slope`")]:
        with pytest.raises(gk.Error, match=words):
            module.line(*args, **named)


@pytest.mark.parametrize(
    ("ty", "given", "found"),
    [
        ("f32", 0.1, float(np.float32(0.1))),
        ("f32", np.float64(0.1), float(np.float32(0.1))),
        ("f64", 3, 3.0),
        ("f16", np.float32(0.5), 0.5),
        ("u64", 2**64 - 1, 2**64 - 1),
        ("i8", np.int64(-128), -128),
        ("i32", np.array(5, np.int32), 5),
        ("bool", np.True_, True),
        ("c64", 1 - 2j, 1 - 2j),
        ("c128", np.complex128(1j), 1j),
        ("str", "größe", "größe"),
        ("[f32; 2]", (1, 2.5), [1.0, 2.5]),
        ("[f32; 2, 2]", [[1, 2], (3, 4)], [[1.0, 2.0], [3.0, 4.0]]),
        ("[i32; 2, 2]", np.arange(4, dtype=np.int32).reshape(2, 2).T, [[0, 2], [1, 3]]),
        ("(u8, str)", (1, "a"), (1, "a")),
        ("Vec<f64>", [1, 2.5], [1.0, 2.5]),
        ("Vec<Vec<str>>", [[], ["a"]], [[], ["a"]]),
        ("Vec<Option<i64>>", [1, None], [1, None]),
    ],
)
def test_values_go_in_and_come_back(ty, given, found):
    result = gk.compile(f"fn f(x: {ty}) -> {ty} {{ x }}").f(given)
    assert (result, type(result)) == (found, type(found))


LOOP = []
LOOP.append(LOOP)


@pytest.mark.parametrize(
    ("ty", "given"),
    [
        ("i64", 1.0),
        ("u8", 256),
        ("u8", -1),
        ("i64", 2**80),
        ("f32", 1e300),
        ("f32", True),
        ("bool", 1),
        ("f32", "1"),
        ("f32", None),
        ("f32", object()),
        ("str", "\ud800"),
        ("[f32; 2]", [1, 2, 3]),
        ("[f32; 2]", np.zeros(3, np.float32)),
        ("&[f32]", [1.0]),
        ("&mut f32", 1.0),
        ("&mut f32", np.float32(1)),
        ("Vec<i64>", LOOP),
        ("Vec<i64>", [1, "a"]),
        ("fn(f32) -> f32", abs),
    ],
)
def test_a_wrong_argument_names_its_parameter(ty, given):
    with pytest.raises(gk.Error, match="bad argument for `amount` of `f`") as raised:
        gk.compile(f"fn f(amount: {ty}) {{}}").f(given)
    assert (raised.value.kind, raised.value.line) == ("refused", 1)


def test_overloads_generics_and_functions():
    module = gk.compile("""
        fn kind(x: i64) -> str { "integer" }
        fn kind(x: f64) -> str { "float" }
        fn kind(x: &[f64]) -> str { "array" }
        fn larger<T: Float>(a: T, b: T) -> T { max(a, b) }
        fn filled<T, const N>(x: T) -> [T; N] { [x; N] }
        fn apply<T, U>(a: &[T], f: fn(T) -> U) -> Array<U> { map(a, f) }
        fn is_big<T>(x: T) -> bool { x > 1 as T }
    """)
    assert [module.kind(x) for x in (1, 1.0, np.ones(1))] == ["integer", "float", "array"]
    assert repr(module.larger(1, 2)) == "2.0"
    assert module.filled[np.float16, 2](0.1) == module.filled["f16", "{ 1 + 1 }"](0.1) == [float(np.float16(0.1))] * 2
    assert module.apply(np.arange(3), module.is_big).tolist() == [False, False, True]
    other = gk.compile("fn half(x: i64) -> f32 { x as f32 / 2.0 }")
    assert module.apply(np.arange(3), other.half).tolist() == [0, 0.5, 1]
    assert module.mean(np.arange(4.0)) == 1.5
    with pytest.raises(gk.Error, match="what `N` of `filled` is"):
        module.filled(1)


def test_shared_memory_and_constants():
    module = gk.compile("""
        const WIDTH = 4;
        const TITLE = "flip";
        kernel reverse(a: &mut [i64; n], s: &shared [i64; n]) blocks b in 0..1 threads t in 0..WIDTH {
            s[t] = a[t];
            barrier();
            a[t] = s[n - 1 - t];
        }
    """)
    a = np.arange(module.WIDTH)
    module.reverse(a, gk.shared(4))
    assert (a.tolist(), module.TITLE) == ([3, 2, 1, 0], "flip")


def test_errors_are_data():
    with pytest.raises(gk.Error) as raised:
        gk.compile("fn f() -> i64 {\n    one + two\n}", name="sums.gk")
    error = pickle.loads(pickle.dumps(raised.value))
    assert (error.kind, error.file, error.line, error.message) == (
        "refused",
        "sums.gk",
        2,
        "cannot find the value `one`",
    )
    assert error.reports[1].location == ("sums.gk", 2, 11, 2, 14)
    assert "    one + two" in str(error)

    module = gk.compile("fn at(a: &[f64], i: i64) -> f64 { a[i] }\nfn last(a: &[f64]) -> f64 { at(a, len(a)) }")
    with pytest.raises(gk.Error, match="out of range") as raised:
        module.last(np.ones(2))
    assert (raised.value.kind, raised.value.line) == ("fault", 1)
    assert [call.line for call in raised.value.reports[0].calls] == [2]
    assert not hasattr(module, "lats")
    with pytest.raises(gk.Error, match="did you mean `last`"):
        module.lats()


@pytest.mark.parametrize(
    "attempt",
    [
        lambda: gk.compile(None),
        lambda: gk.compile(b"fn f() {}"),
        lambda: gk.compile("\ud800"),
        lambda: gk.compile("", device="tpu"),
        lambda: gk.compile("", device="cuda:99"),
        lambda: gk.compile("", types=[int]),
        lambda: gk.load("missing.gk"),
        lambda: gk.compile("fn f() { exit(3); }").f(),
    ],
)
def test_every_failure_is_a_gk_error(attempt):
    with pytest.raises(gk.Error):
        attempt()


def test_files_import_beside_themselves(tmp_path):
    (tmp_path / "units.gk").write_text("fn mile() -> i64 { 1609 }")
    (tmp_path / "main.gk").write_text('use "units.gk"; fn miles(n: i64) -> i64 { n * mile() } print("ran");')
    module = gk.load(tmp_path / "main.gk")
    assert (module.miles(2), module.mile()) == (3218, 1609)


def test_docs_prints_and_warnings(module, capsys):
    assert module.saxpy.__doc__.startswith("Adds `a` times `x` to `y`.")
    assert str(inspect.signature(module.saxpy)) == "(a: f32, x: &[f32; n], y: &mut [f32; n])"
    talker = gk.compile('kernel k() for i in 0..1 { print("k {i}"); } fn f() { write("a "); k(); eprint("b"); }')
    talker.f()
    assert capsys.readouterr() == ("a k 0\n", "b\n")
    with pytest.warns(gk.Warning, match="atomic_add") as warned:
        gk.compile("kernel k(x: &[f32; n], s: &mut f32) for i in 0..n { s += x[i]; }")
    assert warned[0].filename == __file__


def test_the_cell_magic(python):
    library("IPython")
    printed = python("""
        from IPython.core.interactiveshell import InteractiveShell
        shell = InteractiveShell.instance()
        shell.run_line_magic("load_ext", "gk")
        shell.run_cell("%%gk\\nfn double(x: i64) -> i64 { 2 * x }\\nprint(double(1));").raise_error()
        shell.run_cell("%%gk more\\nfn triple(x: i64) -> i64 { 3 * x }").raise_error()
        shell.run_cell("print(double(more.triple(1)))").raise_error()
    """)
    assert printed == "2\n6\n"


def test_the_command(tmp_path):
    (tmp_path / "a.gk").write_text("param n = 1; print(n + 1); exit(3);")
    command = [Path(sys.executable).with_name("gk"), "run", "a.gk", "n=4"]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, check=False)
    assert (done.returncode, done.stdout) == (3, "5\n")


def test_the_manual(python):
    page = "".join((Path(__file__).parents[2] / name).read_text() for name in ["README.md", "docs/python.md"])
    blocks = [block.partition("```")[0] for block in page.split("```python\n")[1:]]
    assert len(blocks) >= 3
    for block in sorted(blocks, key=lambda block: "torch" in block):
        if "torch" in block:
            library("torch")
        python(block)
