"""Threads, signals, forks and the end of the interpreter. Each runs in an interpreter of its own."""

import pytest

ENDLESS = "fn spin() { loop {} } kernel stuck(a: &mut [i64]) for i in 0..len(a) { while a[i] >= 0 { a[i] ^= 1; } }"


@pytest.mark.parametrize("call", ["spin()", "stuck(np.zeros(100_000, np.int64))"])
def test_ctrl_c_stops_a_call_and_other_threads_run(python, call):
    printed = python(f"""
        import os, signal, threading
        endless = gk.compile({ENDLESS!r})
        for _ in range(2):
            signal.signal(signal.SIGINT, signal.default_int_handler)
            threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
            try:
                endless.{call}
            except KeyboardInterrupt:
                print(module.total(np.ones(3)))
    """)
    assert printed == "3.0\n3.0\n"


def test_threads_share_a_module_and_drop_their_owners(python):
    printed = python("""
        from concurrent.futures import ThreadPoolExecutor
        def work(seed):
            own = gk.compile("kernel k(a: &[f32; n]) for i in 0..n { if i == 0 { print(len(a) > 0); } }")
            y = np.zeros(200_000, np.float32)
            for _ in range(20):
                module.saxpy(seed, module.same(np.ones_like(y)), y)
            own.k(y)
            return float(y.min()), float(y.max())
        assert list(ThreadPoolExecutor(8).map(work, range(16))) == [(20.0 * seed,) * 2 for seed in range(16)]
    """)
    assert printed == "true\n" * 16


def test_a_forked_child_works_while_its_parents_threads_are_busy(python):
    python("""
        import os, threading, warnings
        warnings.simplefilter("ignore")
        x = np.ones(1_000_000, np.float32)
        def busy():
            while True:
                module.total(x)
        module.total(x)
        threading.Thread(target=busy, daemon=True).start()
        for _ in range(10):
            if (child := os.fork()) == 0:
                os._exit(module.total(x) != len(x) or gk.compile("fn f() -> i64 { 0 }").f())
            assert os.waitpid(child, 0)[1] == 0
    """)


def test_a_child_forked_inside_a_long_call_is_told_so(python):
    printed = python("""
        import os, threading, time
        threading.Thread(target=gk.compile("fn spin() { loop {} }").spin, daemon=True).start()
        time.sleep(0.2)
        if os.fork() == 0:
            try:
                module.total(np.ones(1))
            except gk.Error as error:
                print(error, flush=True)
            os._exit(0)
        os.wait()
    """)
    assert "forked while another thread" in printed


def test_the_interpreter_may_end_with_loans_open(python):
    python("""
        kept = [module.same(np.ones(3)), np.from_dlpack(module.same(bytearray(3))), module.copied(np.ones(3)).__dlpack__()]
        kept.append(kept)
    """)


def test_a_broken_stdout_is_a_fault_and_gk_cannot_be_called_from_one(python):
    python("""
        import sys
        talker = gk.compile("fn f() { print(1); }")
        class Out:
            def write(self, text): module.total(np.ones(1))
            def flush(self): pass
        sys.stdout = Out()
        try:
            talker.f()
        except gk.Error as error:
            assert "cannot run gk code" in str(error), error
        else:
            sys.exit(1)
    """)


def test_a_long_chain_of_owners_is_freed(python):
    python("""
        a = np.zeros(3)
        for _ in range(50_000):
            a = np.from_dlpack(module.same(a))
        del a
    """)


def test_a_thread_with_a_small_stack_can_compile(python):
    printed = python("""
        import threading
        threading.stack_size(65536)
        own, a = gk.compile("kernel k(a: &mut [f64]) for i in 0..len(a) { a[i] = sin(a[i]); }"), np.full(4, np.pi / 2)
        thread = threading.Thread(target=own.k, args=(a,))
        thread.start()
        thread.join()
        print(a[0])
    """)
    assert printed == "1.0\n"


def test_a_fork_lets_a_call_print_and_end(python):
    python("""
        import os, sys, threading, time, warnings
        warnings.simplefilter("ignore")
        own, started = gk.compile("fn twice() { print(1); print(2); }"), threading.Event()
        class Slow:
            def write(self, _):
                started.set()
                time.sleep(0.05)
            def flush(self): pass
        sys.stdout = Slow()
        threading.Thread(target=own.twice).start()
        started.wait()
        if (child := os.fork()) == 0:
            os._exit(module.total(np.ones(2)) != 2)
        assert os.waitpid(child, 0)[1] == 0
    """)
