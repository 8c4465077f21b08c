"""Dictionary-encoded columns of text, in which each distinct value is parsed only once."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dxnv.formats.columns.numbers import as_mask
from dxnv.numerics.matrices import Array


@dataclass(frozen=True)
class Texts:
    """A dictionary-encoded column of text: row i holds `values[indices[i]]`.

    The values are trimmed, and null where missing. Parsing them is cheaper than parsing each row.
    """

    values: pa.Array
    indices: Array

    @classmethod
    def of(cls, array: pa.Array) -> "Texts":
        """Encode any array as text."""
        encoded = array.cast(pa.string()).fill_null("").dictionary_encode()
        return cls(pc.utf8_trim_whitespace(encoded.dictionary), encoded.indices.to_numpy())

    def without(self, chosen: Array) -> "Texts":
        """A copy in which the values in the mask `chosen` are missing."""
        return Texts(pc.if_else(chosen, None, self.values), self.indices)

    @property
    def present(self) -> Array:
        """A mask of the `values` that are not missing."""
        return as_mask(self.values.is_valid())

    def first_of(self, chosen: Array) -> tuple[int, str]:
        """The first row whose value is in the mask `chosen`, and that value."""
        row = int(chosen[self.indices].argmax())
        return row, self.values[self.indices[row]].as_py()

    def mapped(self, codes_of: Callable[[list[str]], Array]) -> Array:
        """Each row's code, or NaN if it is missing. `codes_of` gets the values that are present."""
        codes = np.full(len(self.values), np.nan)
        codes[self.present] = codes_of(self.values.drop_null().to_pylist())
        return codes[self.indices]
