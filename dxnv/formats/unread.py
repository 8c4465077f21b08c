"""Unsupported file formats: recognising each, and telling the user how to convert it."""

import re
from collections.abc import Iterable

from dxnv._messages import UserError
from dxnv.storage.locations import child, names_in, opened

_TO_PARQUET = "Open it with {}, and save it with to_parquet."
_TO_SMILES = "Convert it to a table of SMILES, with RDKit or Open Babel."
_TO_CUBE = "Open it with {}, and save it with to_zarr."

RASTER_START = (
    rb"II[*+]\0|MM\0[*+]|\0\0\0\x0cjP  |EHFA_HEADER_TAG"
    rb"|(\xef\xbb\xbf)?\s*(<\?xml[^>]*>\s*)?<VRTDataset"
)
"""How a TIFF, a JPEG 2000 or ERDAS raster, or a VRT starts."""

VECTOR_START = (
    rb"(?s)SQLite format 3\0.{52}GP|\0\0\x27\x0a"
    rb'|(\xef\xbb\xbf)?\s*\{.*"type"\s*:\s*"Feature'
)
"""How a GeoPackage, a shapefile or GeoJSON starts."""

_FILES = (
    (rb"\x89HDF", "HDF5, such as .h5ad or NetCDF", "Save it as zarr, with anndata or xarray."),
    (rb"CDF[\x01\x02\x05]|GRIB..[\0-\x1f]", "NetCDF or GRIB", _TO_CUBE.format("xarray")),
    (rb"ARROW1\0|FEA1\0", "Feather or Arrow IPC", _TO_PARQUET.format("pandas.read_feather")),
    (rb"ORC[\0-\x08\x0b\x0e-\x1f]|ORC\n[\0-\x1f]", "ORC", _TO_PARQUET.format("pandas.read_orc")),
    (rb"Obj\x01", "Avro", "Save it as Parquet, with polars or Spark."),
    (rb"SQLite format", "an SQLite database", "Export it as CSV."),
    (rb"\x80[\x02-\x05]", "a pickle", "Load it in Python, and save it as Parquet or .npy."),
    (rb"RD[XA][23]\n|X\n\0\0", "R data", "Save it from R, with write.csv."),
    (rb"MATLAB \d\.\d MAT", "a MATLAB file", "Load it with scipy.io.loadmat, and save it as .npy."),
    (rb"<stata_dta>|\$FL[23]@|\0{12}\xc2\xea", "Stata, SPSS or SAS data", "Export it as CSV."),
    (rb'\s*(\[\s*)?(\{\s*"|\[\s*[-\d"])', "JSON", _TO_PARQUET.format("pandas.read_json")),
    (rb"(?i)\s*<(\?xml|!doctype|html|graphml)", "XML or HTML", "Save its data as CSV."),
    (
        rb"(?i)%%?MatrixMarket",
        "a Matrix Market file",
        "Read it with scipy.io.mmread. Save features with scipy.sparse.save_npz, after .tocsr(); "
        "or a graph's .row and .col as an edge list.",
    ),
    (
        rb"% bip\b",
        "a bipartite KONECT graph, whose two sides both count their nodes from 1",
        "Add the largest id of the first column to the second, and remove this first line.",
    ),
    (rb"(?i)\*vertices\b|(creator .*\n)?graph\s*\[", "Pajek or GML", "Read it with networkx."),
    (rb"([^\n]*\n){3}[ \d]{6}[^\n]*V[23]000", "an SDF or MOL file", _TO_SMILES),
    (rb"(#[^\n]*\n|\s)*@<TRIPOS>", "a MOL2 file", _TO_SMILES),
)
"""For each format: a pattern for its first bytes, its name, and how to convert it."""


def refuse_unread_file(location: str, start: bytes) -> None:
    """Raise if a file's first decompressed bytes, `start`, show a known unsupported format."""
    if re.match(RASTER_START, start):
        raise UserError(
            f"{location} is a raster, which is read in place and needs no import. Give it "
            "unpacked, as DATA or as the labels of a raster on its grid."
        )
    if re.match(VECTOR_START, start):
        raise UserError(
            f"{location} is a GeoPackage, GeoJSON or a shapefile, which can only give the labels "
            "of a raster or a cube. To learn from its attributes, export them as CSV."
        )
    for pattern, name, advice in _FILES:
        if re.match(pattern, start):
            raise UserError(f"{location} is {name}, which dxnv does not read. {advice}")


def refuse_versioned_table(folder: str, paths: Iterable[str]) -> None:
    """Raise for a Delta, Iceberg or Hudi table, whose `paths` may include deleted rows' files."""
    name = None
    if any(path.endswith((".metadata.json", "/hoodie.properties")) for path in paths):
        name = "an Iceberg or Hudi table"
    log = child(folder, "_delta_log")
    for entry in names_in(log):
        # If the log only ever added files, the folder can be read as plain Parquet.
        with opened(child(log, entry)) as (fs, path):
            if "checkpoint" in entry or (
                entry.endswith(".json") and b'"remove"' in fs.cat_file(path)
            ):
                name = "a Delta table"
                break
    if name:
        raise UserError(
            f"{folder} is {name}, which may keep files whose rows were deleted. Read it with its "
            "own library, and save it as plain Parquet."
        )
