"""Who is told that loops are being compiled."""

import io
import logging
import sys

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
