"""The fingerprints of a run's inputs: as they are taken now, and as earlier versions took them."""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

from dxnv.formats.discovery import File, files_of
from dxnv.formats.geo_files import (
    GEO_PACKAGES,
    is_raster,
    is_vector,
    require_geo,
    vector_parts,
    without_sidecars,
)
from dxnv.formats.grids.gridded import GriddedSource
from dxnv.pipeline.sources import DATA, Sources
from dxnv.storage.listings import content_fingerprint
from dxnv.storage.locations import opened, size_of


def fingerprint_of(*facts: Any) -> str:
    """The SHA-256 of `facts` as JSON."""
    return hashlib.sha256(json.dumps(facts, default=str, sort_keys=True).encode()).hexdigest()


@dataclass(frozen=True)
class _GeoContent:
    """The fingerprint of rasters or vector files, and the `files` that it depends on."""

    fingerprint: str
    files: list[str] = field(compare=False)


@dataclass(frozen=True)
class InputFingerprints:
    """The fingerprints of the inputs of `sources`.

    Attributes
    ----------
    listed
        By path, the fingerprint of each input's listing.
    geo
        By path, that of what GDAL reads, for rasters and vector files. A listing misses their
        sidecars and sources, and changes when a GIS only displays them.
    uses_geo
        False for a run of dxnv 0.2.0 or earlier, which has only listings.
    counts_hidden_files
        Whether the listings have hidden files, as those in a run of dxnv 0.1.0 do.
    """

    sources: Sources
    listed: dict[str, str]
    geo: dict[str, _GeoContent]
    uses_geo: bool = True
    counts_hidden_files: bool = False

    @classmethod
    def of(cls, sources: Sources, *, counts_hidden_files: bool = False) -> Self:
        paths = sources.spec.inputs
        listed = {one: content_fingerprint(one, with_hidden=counts_hidden_files) for one in paths}
        geo = dict(_geo_contents(sources))
        return cls(sources, listed, geo, counts_hidden_files=counts_hidden_files)

    def __getitem__(self, path: str) -> str:
        if self.uses_geo and path in self.geo:
            return self.geo[path].fingerprint
        parts = self._part_fingerprints[path] if path in self.geo else []
        return fingerprint_of(self.listed[path], *parts) if parts else self.listed[path]

    @cached_property
    def _part_fingerprints(self) -> dict[str, list[str]]:
        return {path: [*map(content_fingerprint, self._listed_parts(path))] for path in self.geo}

    def _listed_parts(self, path: str) -> list[str]:
        """The further files that a run without `geo` lists, such as a VRT's own sources."""
        parts = vector_parts(path) if path.endswith((".shp", ".SHP")) else []
        for role, source in self.sources.descriptions.items():
            if self.sources.paths.get(role) == path and isinstance(source, GriddedSource):
                parts += [part for part in source.parts if part != path]
        return list(dict.fromkeys(parts))

    def as_before(self, result: str) -> Iterator[Self]:
        """These as dxnv 0.2.0 took them, and then as 0.1.0 did.

        There are none if a file that those versions missed is newer than a run's `result` file.
        """
        for path, content in self.geo.items():
            missed = set(content.files) - {path, *self._listed_parts(path)}
            if any(size_of(one) and _modified(one) > _modified(result) for one in missed):
                return
        yield replace(self, uses_geo=False)
        listed = {path: content_fingerprint(path, with_hidden=True) for path in self.listed}
        yield replace(self, listed=listed, uses_geo=False, counts_hidden_files=True)

    def refuse_changes(self) -> None:
        """Raise if an input has changed since these were taken."""
        now = self.of(self.sources, counts_hidden_files=self.counts_hidden_files)
        for path in self.listed:
            if now.geo.get(path, now.listed[path]) != self.geo.get(path, self.listed[path]):
                raise OSError(
                    f"{path} changed while the run was reading it, so the results may mix old "
                    "and new rows. Run again with --overwrite (overwrite=True)."
                )


def _modified(location: str) -> float:
    """When a file was last written, or 0 if its file system does not tell."""
    with opened(location) as (fs, path):
        try:
            return float(fs.modified(path).timestamp())
        except NotImplementedError:
            return 0


def _geo_contents(sources: Sources) -> Iterator[tuple[str, _GeoContent]]:
    """The content of each path that names rasters, or a grid's labels that are not all tables."""
    for role, source in sources.descriptions.items():
        if isinstance(source, GriddedSource) and source.all_parts:
            from dxnv.formats.geo.contents import raster_contents

            parts = raster_contents(source.all_parts)
            fingerprint = fingerprint_of(source.beside, *parts.values())
            yield sources.paths[role], _GeoContent(fingerprint, [*parts])
    if not isinstance(sources.descriptions[DATA], GriddedSource):
        return
    for path in sources.spec.data.labels:
        files = without_sidecars(files_of(path, sources.label_options))
        if any(is_raster(file) or is_vector(file) for file in files):
            contents = [_label_content(file) for file in files]
            fingerprint = fingerprint_of(*(one.fingerprint for one in contents))
            yield path, _GeoContent(fingerprint, [part for one in contents for part in one.files])


def _label_content(file: File) -> _GeoContent:
    if is_raster(file):
        require_geo(f"Reading the raster {file.location}")
        from dxnv.formats.geo.contents import raster_contents
        from dxnv.formats.geo.raster_files import RasterFile

        parts = raster_contents(RasterFile.of(file.location, file.reading).all_parts)
        return _GeoContent(fingerprint_of(*parts.values()), [*parts])
    if is_vector(file):
        require_geo(f"Reading {file.location}", GEO_PACKAGES)
        from dxnv.formats.geo.vector_files import VectorTable

        return _GeoContent(VectorTable(file).digest(), vector_parts(file.location))
    return _GeoContent(content_fingerprint(file.location), [])
