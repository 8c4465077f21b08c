"""Graph collections in the TUDataset text format (Morris et al. 2020), as a folder or a zip."""

import zipfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import IO, Any

import numpy as np

from dxnv.formats.discovery import EDGES
from dxnv.formats.graphs.integer_pairs import read_pairs
from dxnv.formats.text import decoded, excerpt
from dxnv.numerics.graph_arrays import GraphArrays, hashed, running
from dxnv.numerics.matrices import Array
from dxnv.storage.locations import filesystem


@dataclass(frozen=True)
class _Files:
    """The files whose names are `stem`, an underscore, a part's name and `.txt`."""

    location: str
    names: list[str]
    stem: str
    open: Callable[[str], Any]

    def place(self, part: str) -> str:
        return f"{PurePosixPath(self.stem).name}_{part}.txt in {self.location}"

    def has(self, part: str) -> bool:
        return f"{self.stem}_{part}.txt" in self.names

    @contextmanager
    def text(self, part: str) -> Iterator[IO[str]]:
        if not self.has(part):
            raise FileNotFoundError(f"There is no {self.place(part)}.")
        with self.open(f"{self.stem}_{part}.txt") as file, decoded(file, self.place(part)) as text:
            yield text

    def lines(self, part: str, expected: int | None = None, of: str = "") -> list[str]:
        with self.text(part) as file:
            lines = [line.strip() for line in file.read().rstrip().splitlines()]
        if "" in lines:
            raise ValueError(f"Line {lines.index('') + 1} of {self.place(part)} is empty.")
        if expected is not None and len(lines) != expected:
            raise ValueError(
                f"{self.place(part)} ends at line {len(lines):,}, but there are {expected:,} {of}."
            )
        return lines


@dataclass(frozen=True)
class Collection:
    """`targets` are columns of text: the graphs' classes, or their attributes."""

    graphs: GraphArrays
    targets: list[list[str]]
    place: str


def read_tudataset(location: str) -> Collection:
    fs, path = filesystem(location)
    with ExitStack() as stack:
        if fs.isdir(path):
            names, opener = fs.find(path, maxdepth=2), fs.open
        else:
            try:
                archive = zipfile.ZipFile(stack.enter_context(fs.open(path, "rb")))
            except zipfile.BadZipFile as error:
                raise OSError(f"{location} is not a whole zip file: {error}.") from error
            names, opener = archive.namelist(), archive.open
        # macOS adds a hidden twin of each file to an archive.
        found = [n for n in names if n.endswith(EDGES) and PurePosixPath(n).name[0] != "."]
        if len(found) != 1:
            raise ValueError(
                f"{location} should hold one TUDataset, with one file NAME{EDGES}, but it holds "
                f"{len(found)} such files."
            )
        return _read(_Files(location, names, found[0].removesuffix(EDGES), opener))


def _read(files: _Files) -> Collection:
    homes = _graph_numbers(files)
    with files.text("A") as file:
        chunks = list(read_pairs(file, files.place("A")))
    ends = np.concatenate([np.empty((0, 2), np.int64), *(chunk.values for chunk in chunks)]) - 1

    def refuse(wrong: Array, fault: str) -> None:
        if wrong.any():
            line = np.concatenate([chunk.lines for chunk in chunks])[wrong.argmax()]
            raise ValueError(f"The edge on line {line} of {files.place('A')} {fault}.")

    refuse(((ends < 0) | (ends >= len(homes))).any(1), f"has an end outside 1 to {len(homes):,}")
    refuse(homes[ends[:, 0]] != homes[ends[:, 1]], "joins two different graphs")

    n_graphs = int(homes.max(initial=-1)) + 1
    part = next(filter(files.has, ["graph_labels", "graph_attributes"]), None)
    values = files.lines(part) if part else [""] * n_graphs
    if part and len(values) < n_graphs:
        files.lines(part, n_graphs, "graphs")
    rows = [value.split(",") if part == "graph_attributes" else [value] for value in values]
    for line, row in enumerate(rows, start=1):
        if len(row) != len(rows[0]):
            raise ValueError(
                f"Line {line} of {files.place(part or '')} should be {len(rows[0])} numbers."
            )

    order = np.argsort(homes, kind="stable")
    node_labels = _labels(files, "node_labels", len(homes), "nodes")
    graphs = GraphArrays.from_edges(
        running(np.bincount(homes, minlength=len(values))),
        np.argsort(order)[ends],
        None if node_labels is None else node_labels[order],
        _labels(files, "edge_labels", len(ends), "lines of edges"),
    )
    return Collection(graphs, list(map(list, zip(*rows, strict=True))), files.place(part or ""))


def _graph_numbers(files: _Files) -> Array:
    lines = files.lines("graph_indicator")
    # More graphs than that would be mostly empty, and could exhaust memory.
    most = 2 * len(lines) + 1000
    for number, line in enumerate(lines, start=1):
        if not (line.isdecimal() and len(line) < 19 and 1 <= int(line) <= most):
            raise ValueError(
                f"Line {number} of {files.place('graph_indicator')} should be a graph's number, "
                f"counted from 1, but is {excerpt(line)}."
            )
    return np.array(lines, dtype=np.int64) - 1


def _labels(files: _Files, part: str, expected: int, of: str) -> Array | None:
    if not files.has(part):
        return None
    return hashed(line.replace(", ", ",") for line in files.lines(part, expected, of))
