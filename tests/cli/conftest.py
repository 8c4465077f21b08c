import json
import shlex
from dataclasses import dataclass

import pytest

from dxnv.cli.main import main


@dataclass
class Result:
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.code == 0, self.err
        return json.loads(self.out)


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def call(line):
        with pytest.raises(SystemExit) as stop:
            main(shlex.split(line))
        return Result(stop.value.code, *capsys.readouterr())

    return call
