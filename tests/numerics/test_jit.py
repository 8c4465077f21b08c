"""Who is told that loops are being compiled, and what a faulty cache costs."""

import io
import logging
import shutil
import sys
from importlib.util import module_from_spec, spec_from_file_location

import numba
import pytest
from numba.core import event

from dxnv.numerics import jit


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture
def compile_twice(monkeypatch):
    """Compiles two functions as if they were in a module, and returns what went to `stderr`."""

    def run(stderr, module="dxnv.loops"):
        monkeypatch.setattr(sys, "stderr", stderr)
        monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
        with event.install_listener("numba:compile", jit._Announcer()):
            for function in (lambda: 1, lambda: 2):
                function.__module__ = module
                numba.njit(function)()
        return stderr.getvalue()

    # The process's own announcer may not have spoken yet.
    monkeypatch.setattr(jit._announcer, "_has_spoken", True)
    return run


def test_a_terminal_is_told_once(compile_twice, capsys):
    assert compile_twice(Terminal()) == f"dxnv: {jit._NOTICE}\n"
    assert capsys.readouterr().out == ""


def test_a_program_that_nobody_watches_prints_nothing(compile_twice):
    assert compile_twice(io.StringIO()) == ""


def test_other_libraries_compile_unannounced(compile_twice):
    assert compile_twice(Terminal(), module="dxnv_extras") == ""


def test_a_log_takes_the_place_of_the_terminal(compile_twice, caplog):
    with caplog.at_level(logging.INFO, "dxnv"):
        assert compile_twice(Terminal()) == ""
    assert caplog.messages == [jit._NOTICE]


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Gives a compiled function anew, as another process would get it, with one cache for all."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))
    source = tmp_path / "loops.py"
    source.write_text("def doubled(value):\n    return 2 * value\n")
    spec = spec_from_file_location("loops", source)
    module = module_from_spec(spec)
    monkeypatch.setitem(sys.modules, "loops", module)
    spec.loader.exec_module(module)
    return lambda: jit.compiled(module.doubled)


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 3] ^= 1
    path.write_bytes(content)


def swap(first, second):
    contents = first.read_bytes(), second.read_bytes()
    second.write_bytes(contents[0])
    first.write_bytes(contents[1])


FAULTS = {
    "an empty index": lambda index, *_: index.write_bytes(b""),
    "a garbled index": lambda index, *_: index.write_bytes(b"\x80\x05garbage"),
    "truncated code": lambda _, code, __: code.write_bytes(code.read_bytes()[:500]),
    "altered code": lambda _, code, __: flip_a_bit(code),
    "another signature's code": lambda _, *codes: swap(*codes),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_damaged_cache_is_compiled_again_and_mended(load, tmp_path, fault):
    def results_and_misses():
        doubled = load()
        return [doubled(3), doubled(0.25)], doubled.stats.cache_misses.total()

    assert results_and_misses() == ([6, 0.5], 2)
    FAULTS[fault](*tmp_path.glob("cache/*/*.nbi"), *sorted(tmp_path.glob("cache/*/*.nbc")))
    results, n_misses = results_and_misses()
    assert (results, n_misses > 0) == ([6, 0.5], True)
    assert results_and_misses() == ([6, 0.5], 0)


def test_a_cache_that_cannot_be_written_is_done_without(load, tmp_path):
    doubled = load()
    shutil.rmtree(tmp_path / "cache")
    (tmp_path / "cache").touch()
    assert doubled(3) == 6


def test_the_cache_of_another_release_is_not_used(load, monkeypatch):
    load()(3)
    monkeypatch.setattr("dxnv.numerics.jit.__version__", "99")
    doubled = load()
    assert (doubled(3), doubled.stats.cache_hits.total()) == (6, 0)
