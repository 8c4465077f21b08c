"""What GDAL reads from a raster's files, without what a GIS adds to display them."""

import posixpath
from collections.abc import Sequence
from typing import Any
from xml.etree import ElementTree

import rasterio

from dxnv.formats.geo.gdal_files import Folders, open_raster
from dxnv.storage.listings import content_fingerprint

_AUXILIARY = ".aux.xml"

_RASTER_FACTS = (
    *("transform", "crs", "nodatavals", "scales", "offsets"),
    *("descriptions", "colorinterp", "mask_flag_enums"),
)
"""The attributes of a rasterio dataset that dxnv uses, and that an `.aux.xml` can set."""

_FOR_DISPLAY = ("Metadata", "Histograms", "OverviewList", "SourceProperties")
"""The elements that GDAL adds to a VRT when it computes statistics or overviews."""


def raster_contents(parts: Sequence[str]) -> dict[str, str]:
    """By location, text that changes with each of a raster's `parts`, if that has any effect."""
    folders = Folders()
    contents = {}
    for part in parts:
        if part.endswith(_AUXILIARY):
            contents[part] = _effect_of_auxiliary(part.removesuffix(_AUXILIARY), folders)
        elif part.lower().endswith(".vrt"):
            contents[part] = _plain_vrt(part, folders)
        else:
            contents[part] = content_fingerprint(part)
    return {part: text for part, text in contents.items() if text}


def _effect_of_auxiliary(location: str, folders: Folders) -> str:
    """The facts that a raster has only by its `.aux.xml`. Statistics alone give none."""

    def facts(**settings: Any) -> set[str]:
        with rasterio.Env(**settings), open_raster(location, folders) as dataset:
            return {f"{name}={getattr(dataset, name)!r}" for name in _RASTER_FACTS}

    return " ".join(sorted(facts() - facts(GDAL_PAM_ENABLED="NO")))


def _plain_vrt(location: str, folders: Folders) -> str:
    """A VRT as GDAL would write it, without statistics. Paths are cut, so that it can be moved."""
    with open_raster(location, folders) as dataset:
        root = ElementTree.fromstring(dataset.tags(ns="xml:VRT")["xml:VRT"])
    words = []
    for element in root.iter():
        element[:] = [child for child in element if child.tag not in _FOR_DISPLAY]
        text = (element.text or "").strip()
        text = posixpath.basename(text) if element.tag.startswith("Dataset") else text
        words.append((element.tag, sorted(element.items()), text))
    return repr(words)
