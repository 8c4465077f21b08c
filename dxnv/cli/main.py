"""The commands. Each imports what it needs when it runs, so that `--help` answers at once."""

import atexit
import gc
import os
import signal
import sys
import traceback
from collections import Counter
from typing import Annotated, Any

from typer import Exit, Option, Typer
from typer.core import TyperCommand

from dxnv._messages import UserError
from dxnv._version import __version__
from dxnv.cli import data_commands, label_command, model_commands, run_commands
from dxnv.cli.display import ignoring_closed_streams, showing_notices, showing_warnings, tell
from dxnv.storage.credentials import without_secrets
from dxnv.storage.errors import OWN_FAULT, USER_ERRORS, rewording_errors

_USER_ERROR = 2
"""The exit code for a user's error. typer gives the same for wrong arguments."""
_INTERRUPTED = 130
"""The exit code that typer gives after Ctrl-C: 128 + SIGINT, as in a shell."""
_OBJECTS_PER_COLLECTION = 100_000
"""With Python's own threshold, searching for garbage takes a fifth of the time of the imports."""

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


class _Command(TyperCommand):
    """A command that refuses a second value for an option, where typer would keep the last."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        words = list(args)  # Parsing empties the list.
        rest = super().parse_args(ctx, args)
        _, _, given = self.make_parser(ctx).parse_args(list(words))
        for option, count in Counter(given).items():
            if count == 1 or option.multiple:
                continue
            if not getattr(option, "is_flag", False):
                names = "/".join(option.opts)
                raise UserError(f"{names} takes one value, but was given {count} times. Keep one.")
            on = [name for name in option.opts if name in words]
            off = [name for name in option.secondary_opts if name in words]
            if on and off:
                raise UserError(f"{on[0]} and {off[0]} contradict each other. Keep one.")
        return rest


for _command in (
    data_commands.generate,
    data_commands.import_,
    model_commands.fit,
    model_commands.predict,
    model_commands.evaluate,
    model_commands.suggest,
    label_command.label,
    model_commands.estimate,
    data_commands.inspect,
    run_commands.run,
    run_commands.submit,
    run_commands.status,
    run_commands.cancel,
):
    app.command(_command.__name__.rstrip("_"), cls=_Command)(_command)


def _print_traceback(_: type[BaseException], error: BaseException, __: Any) -> None:
    """As Python does for an uncaught exception, but without credentials: users report these."""
    print(without_secrets("".join(traceback.format_exception(error))), end="", file=sys.stderr)


@ignoring_closed_streams()
def main(arguments: list[str] | None = None) -> None:
    """Run a command. A user's error exits with 2 and no traceback, unless DXNV_DEBUG is set."""
    if arguments is None:  # The process is this command's own.
        gc.set_threshold(_OBJECTS_PER_COLLECTION)
        atexit.register(gc.freeze)  # Python would search all the libraries once more as it ends.
    # A batch system's stop signal then cleans up as Ctrl-C does.
    previous_handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with showing_warnings(), showing_notices(), rewording_errors("go on"):
            app(arguments, prog_name="dxnv")
    except USER_ERRORS as error:
        if os.environ.get("DXNV_DEBUG"):
            raise
        tell(f"error: {str(error) or 'This machine ran out of memory.'}")
        sys.exit(_USER_ERROR)
    except Exception as error:
        error.add_note(OWN_FAULT)  # Python prints this as the traceback's last line.
        raise
    except SystemExit as ending:
        if ending.code == _INTERRUPTED:
            tell(
                "Interrupted. Earlier output is unchanged, and running a pipeline again resumes it."
            )
        raise
    finally:
        signal.signal(signal.SIGTERM, previous_handler)
        sys.excepthook = _print_traceback  # Any earlier, typer would replace it.
