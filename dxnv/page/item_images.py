"""The images that the page is sent: an item's picture file, or the drawing of its molecule."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from dxnv._messages import UserError, require_extra
from dxnv.storage.urls import is_url

PICTURE_SUFFIXES = (".avif", ".bmp", ".gif", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp")
_BROWSER_FORMATS = ("AVIF", "BMP", "GIF", "JPEG", "PNG", "WEBP")
_LONGEST_SIDE = 1600
"""A TIFF is converted for the browser, at no more than this size."""
_MOST_SENT_BYTES = 2**25
"""So is any larger file."""
_MOST_DRAWN_ATOMS = 500
"""A larger molecule takes seconds to lay out, and its drawing cannot be read."""
_DRAWING_SIZE = 640, 380


@dataclass(frozen=True)
class Encoded:
    content: bytes
    media_type: str

    @classmethod
    def png(cls, image: Image.Image) -> "Encoded":
        file = io.BytesIO()
        image.save(file, "PNG", compress_level=1)
        return cls(file.getvalue(), "image/png")


def picture(name: str, folders: Sequence[str]) -> Encoded:
    """The picture at the path `name`, which may be relative to one of the `folders`.

    A file is sent only if it holds a picture, whatever its name.
    """
    if is_url(name):
        raise UserError(
            f"{name} is not on this machine, and the page loads nothing from the network."
        )
    spellings = dict.fromkeys([name, name.replace("\\", "/")])  # The table may be from Windows.
    paths = [Path(folder, one) for folder in folders for one in spellings]
    path = next(filter(Path.is_file, paths), None)
    if path is None:
        places = (
            "" if Path(name).is_absolute() else f" It was looked for in {' and '.join(folders)}."
        )
        raise UserError(f"The picture {name} is missing.{places}")
    try:
        with Image.open(path, formats=(*_BROWSER_FORMATS, "TIFF")) as image:
            if image.format != "TIFF" and path.stat().st_size <= _MOST_SENT_BYTES:
                image.verify()  # A browser would show a PNG that was cut short as a blank.
                return Encoded(path.read_bytes(), Image.MIME.get(str(image.format), "image/jpeg"))
            return Encoded.png(_for_display(image))
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise UserError(f"{name} cannot be shown as a picture: {error}") from error


def _for_display(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):  # Its values have over 8 bits, as a microscope's do.
        values = np.nan_to_num(np.asarray(image, np.float32))
        low, high = np.percentile(values, [0.5, 99.5])
        image = Image.fromarray(np.interp(values, [low, high], [0, 255]).astype(np.uint8))
    image = ImageOps.exif_transpose(image).convert("RGBA")
    image.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    return image


def molecule(smiles: str) -> Encoded:
    require_extra("Drawing a molecule", "chem", ["rdkit"])
    from rdkit import Chem, rdBase
    from rdkit.Chem.Draw import rdMolDraw2D

    with rdBase.BlockLogs():
        parsed = Chem.MolFromSmiles(smiles, sanitize=False)
        if parsed is None or parsed.GetNumAtoms() > _MOST_DRAWN_ATOMS:
            raise UserError(f"Only a valid SMILES of up to {_MOST_DRAWN_ATOMS} atoms can be drawn.")
        drawing = rdMolDraw2D.MolDraw2DSVG(*_DRAWING_SIZE)
        if sanitised := Chem.MolFromSmiles(smiles):
            rdMolDraw2D.PrepareAndDrawMolecule(drawing, sanitised)
        else:
            parsed.UpdatePropertyCache(strict=False)
            rdMolDraw2D.PrepareAndDrawMolecule(drawing, parsed, kekulize=False)
    drawing.FinishDrawing()
    return Encoded(drawing.GetDrawingText().encode(), "image/svg+xml")
