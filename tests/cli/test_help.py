import pytest
from typer.main import get_command

from dxnv.cli.main import app

COMMANDS = get_command(app).commands


def test_the_help_lists_every_command(cli):
    result = cli("--help")
    assert result.code == 0
    assert set(COMMANDS) <= set(result.out.split())


@pytest.mark.parametrize("name", COMMANDS)
def test_a_commands_help_names_its_options_without_stray_markup(cli, name):
    result = cli(f"{name} --help")
    options = [one.opts[0] for one in COMMANDS[name].params if one.param_type_name == "option"]
    assert result.code == 0
    assert [option for option in options if option not in result.out] == []
    assert "\\[" not in result.out


def test_the_help_describes_arguments(cli):
    assert "Where to save the model." in cli("fit --help").out
