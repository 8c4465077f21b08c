"""Sets of options that several commands take, each of which reaches a command as one argument."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any

Command = Callable[..., None]


def with_options(**groups: Callable[..., Any]) -> Callable[[Command], Command]:
    """Each named argument gives way to its function's parameters, and gets that one's result."""

    def decorate(command: Command) -> Command:
        members = {name: inspect.signature(group).parameters for name, group in groups.items()}
        parameters = [
            member.replace(kind=member.KEYWORD_ONLY)
            for name, own in inspect.signature(command).parameters.items()
            for member in members.get(name, {name: own}).values()
        ]

        @wraps(command)
        def call(**given: Any) -> None:
            for name, group in groups.items():
                given[name] = group(**{key: given.pop(key) for key in members[name]})
            command(**given)

        call.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        call.__annotations__ = {one.name: one.annotation for one in parameters}
        return call

    return decorate
