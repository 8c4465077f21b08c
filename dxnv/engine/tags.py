"""Arrays that carry what is known of their rows and columns, through code that knows only arrays.

A tag is any object with a method `of_rows(key)`, which gives the tag for some of the rows.
"""

from typing import Any

import dask.array as da
from scipy import sparse


class _TaggedArray(da.Array):
    """A dask array that hands its tag on to the arrays that keep its columns."""

    row_tag: Any

    def __getitem__(self, key: Any) -> Any:
        result = super().__getitem__(key)
        rows, *columns = key if isinstance(key, tuple) and key else (key,)
        is_whole = [
            one is ... or (isinstance(one, slice) and one == slice(None)) for one in columns
        ]
        if result is self or result.ndim != 2 or rows is None or not all(is_whole):
            return result
        return tagged(result, self.row_tag.of_rows(rows))

    def astype(self, *args: Any, **kwargs: Any) -> Any:
        return tagged(super().astype(*args, **kwargs), self.row_tag)

    def persist(self, *args: Any, **kwargs: Any) -> Any:
        return tagged(super().persist(*args, **kwargs), self.row_tag)

    def rechunk(self, *args: Any, **kwargs: Any) -> Any:
        return tagged(super().rechunk(*args, **kwargs), self.row_tag)


def tagged(X: Any, tag: Any) -> Any:
    """`X` with this `tag`, if it is a dask array or sparse. Nothing else can hold one."""
    if isinstance(X, da.Array):
        plain, X = X, _TaggedArray(X.dask, X.name, X.chunks, meta=X._meta)
        vars(X).update(vars(plain))
    if isinstance(X, da.Array) or sparse.issparse(X):
        X.row_tag = tag
    return X


def tag_of(X: Any) -> Any:
    """The tag of `X`, or None."""
    return vars(X).get("row_tag") if isinstance(X, _TaggedArray) or sparse.issparse(X) else None
