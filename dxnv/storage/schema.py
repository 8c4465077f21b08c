"""Stored schemas, which map a file's fixed keys to a class's attributes, which may be renamed."""

from collections.abc import Callable, Collection, Mapping
from typing import Any, Generic, Self, TypeVar

from dxnv._messages import UserError

Value = TypeVar("Value")


class Stored(Generic[Value]):
    """How one class is stored: `Stored(cls, stored_key="attribute", ...)`, in the order written.

    To rename an attribute, change the text on the right. A key on the left is part of the format.
    """

    def __init__(self, cls: Callable[..., Value], /, **attributes: str) -> None:
        self.cls = cls
        self.attributes = attributes
        self.later_keys: tuple[str, ...] = ()

    def adding(self, **attributes: str) -> Self:
        """Add optional keys, which older formats lack. An absent one gets the class's default."""
        self.attributes |= attributes
        self.later_keys += tuple(attributes)
        return self

    def record(self, value: Value) -> dict[str, Any]:
        """The attributes of `value`, under their stored keys. An optional None is left out."""
        record = {key: getattr(value, name) for key, name in self.attributes.items()}
        absent = [key for key in self.later_keys if record[key] is None]
        return {key: part for key, part in record.items() if key not in absent}

    def restore(self, record: Mapping[str, Any], place: str) -> Value:
        """The inverse of `record`. `place` says, for an error, where the record was read."""
        require_keys(record, [key for key in self.attributes if key not in self.later_keys], place)
        for key in record:
            if key not in self.attributes:
                raise UserError(
                    f"{place} holds {key!r}, which this dxnv does not know. Upgrade dxnv "
                    "to open it."
                )
        return self.cls(**{self.attributes[key]: value for key, value in record.items()})


def require_keys(found: Collection[str], required: Collection[str], place: str) -> None:
    """Refuse a record that lacks any of the `required` keys."""
    missing = [repr(key) for key in required if key not in found]
    if missing:
        raise UserError(f"{place} is incomplete: it lacks {', '.join(missing)}.")
