"""The versions of dxnv and of the libraries that shape its results."""

__version__ = "0.1.0"

_LIBRARIES = ("dask", "distributed", "numba", "numpy", "scikit-learn", "scipy", "zarr")


def versions() -> dict[str, str | None]:
    """The installed versions of dxnv, Python and `_LIBRARIES`. None marks a missing library."""
    from importlib.metadata import PackageNotFoundError, version
    from platform import python_version

    found: dict[str, str | None] = {"dxnv": __version__, "python": python_version()}
    for name in _LIBRARIES:
        try:
            found[name] = version(name)
        except PackageNotFoundError:
            found[name] = None
    return found
