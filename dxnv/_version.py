"""The versions of dxnv and of the libraries that shape its results."""

__version__ = "0.2.0"

_LIBRARIES = ("dask", "distributed", "numba", "numpy", "scikit-learn", "scipy", "zarr")
EXTRAS = {
    "pyarrow": None,
    "pyogrio": "geo",
    "pyproj": "geo",
    "rasterio": "geo",
    "rdkit": "chem",
    "s3fs": "s3",
    "shapely": "geo",
    "xarray": "cubes",
}
"""The packages that only some jobs need, each with the extra that installs it, if one does."""


def versions() -> dict[str, str | None]:
    """The installed versions of dxnv, Python and the libraries. None marks a missing one."""
    from importlib.metadata import PackageNotFoundError, version
    from platform import python_version

    found: dict[str, str | None] = {"dxnv": __version__, "python": python_version()}
    for name in (*_LIBRARIES, *EXTRAS):
        try:
            found[name] = version(name)
        except PackageNotFoundError:
            found[name] = None
    return found
