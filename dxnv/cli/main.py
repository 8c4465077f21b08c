"""The commands. Each imports what it needs when it runs, so that `--help` answers at once."""

import os
import signal
import sys
import warnings
from typing import Annotated, Any

from typer import Exit, Option, Typer

from dxnv._messages import UserError
from dxnv._version import __version__
from dxnv.cli import data_commands, model_commands, run_commands
from dxnv.cli.display import tell
from dxnv.storage.errors import rewording_errors

_USER_ERROR = 2
"""The exit code for a user's error. typer gives the same for wrong arguments."""
_INTERRUPTED = 130
"""The exit code that typer gives after Ctrl-C: 128 + SIGINT, as in a shell."""

app = Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"dxnv {__version__}")
        raise Exit


@app.callback()
def _dxnv(
    version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Kernel learning for data that is larger than memory and mostly unlabelled."""


for _command in (
    data_commands.generate,
    data_commands.import_,
    model_commands.fit,
    model_commands.predict,
    model_commands.evaluate,
    model_commands.suggest,
    data_commands.inspect,
    run_commands.run,
    run_commands.submit,
    run_commands.status,
    run_commands.cancel,
):
    app.command(_command.__name__.rstrip("_"))(_command)


def _show_warning(message: Warning | str, *_: Any) -> None:
    tell(f"warning: {message}")


def main(arguments: list[str] | None = None) -> None:
    """Run a command. A user's error exits with 2 and no traceback, unless DXNV_DEBUG is set."""
    # A batch system's stop signal then cleans up as Ctrl-C does.
    previous_handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with warnings.catch_warnings(), rewording_errors("go on"):
            warnings.showwarning = _show_warning  # type: ignore[assignment]
            app(arguments, prog_name="dxnv")
    except (UserError, OSError, MemoryError) as error:
        if os.environ.get("DXNV_DEBUG"):
            raise
        tell(f"error: {str(error) or 'This machine ran out of memory.'}")
        sys.exit(_USER_ERROR)
    except SystemExit as ending:
        if ending.code == _INTERRUPTED:
            tell(
                "Interrupted. Earlier output is unchanged, and running a pipeline again resumes it."
            )
        raise
    finally:
        signal.signal(signal.SIGTERM, previous_handler)
