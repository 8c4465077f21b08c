"""Parsing tables of molecules on the workers, and writing graphs of any format to a store."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from dxnv._messages import UserError
from dxnv.engine.streaming import ordered_map
from dxnv.formats.columns.table_encoder import TableEncoder
from dxnv.formats.description import Batch, Table
from dxnv.formats.discovery import File
from dxnv.formats.graphs import molecules
from dxnv.formats.graphs.edge_lists import EdgeList, write_graph
from dxnv.formats.graphs.smiles_tables import molecule_column
from dxnv.formats.text import excerpt
from dxnv.numerics.graph_arrays import GraphArrays
from dxnv.storage.graph_store import GraphWriter
from dxnv.storage.scratch import Scratch
from dxnv.storage.writers import StoreWriter


class MoleculeTable(Table):
    """A table with a molecule in each row, as SMILES. Its other columns are never features."""

    has_block = has_graphs = True
    first_invalid = ""

    def __init__(self, file: File, expected: Sequence[str] = ()) -> None:
        self._table, self._smiles = molecule_column(file, expected)
        for name in "location", "names", "has_header", "is_typed", "decimal", "may_group_by_points":
            setattr(self, name, getattr(self._table, name))
        self.is_vague = self._table.is_vague
        self.options = {*self._table.options, "smiles"} - {"day_first"}
        self.remembered = {"smiles": self.names[self._smiles]}
        others = [at for at, name in enumerate(self.names) if name and at != self._smiles]
        self.left_out = dict.fromkeys(others, "a molecule's features come from its SMILES alone")

    def batches(self, wanted: Sequence[int], numeric: set[int]) -> Iterator[Batch]:
        """The batches with their graphs. Invalid SMILES are reported at the end."""
        # Only the SMILES are sent to workers, several batches ahead. The other columns wait here.
        waiting: deque[Batch] = deque()

        def smiles_batches() -> Iterator[list[str]]:
            for batch in self._table.batches(sorted({*wanted, self._smiles}), set()):
                for part in batch.parts(molecules.BATCH_ROWS):
                    waiting.append(part)
                    yield part.columns[self._smiles].cast(pa.string()).fill_null("").to_pylist()

        n_rows = n_invalid = 0
        examples: list[str] = []
        for block in ordered_map(molecules.parse_smiles, smiles_batches(), "Parsing molecules"):
            batch = waiting.popleft()
            invalid = np.flatnonzero(~block.valid).tolist()
            for row in invalid[: molecules.LISTED_INVALID - len(examples)]:
                text = excerpt(str(batch.columns[self._smiles][row].as_py() or ""))
                examples.append(
                    f"row {n_rows + row} ({batch.place(row).partition(' of ')[0]}, {text})"
                )
            n_rows += len(block)
            n_invalid += len(invalid)
            yield replace(batch, block=block)
        self.first_invalid = examples[0] if examples else ""
        molecules.report_invalid(examples, n_invalid, n_rows, self.location)


def graph_blocks(encoder: TableEncoder) -> Iterator[GraphArrays]:
    """The graphs of all the encoder's tables, block by block. Some table must have a valid one."""
    has_valid = False
    for batch in encoder.batches():
        has_valid = has_valid or batch.block.valid.any()
        yield batch.block
    first = encoder.first
    if not has_valid and isinstance(first, MoleculeTable):
        example = f"; the first is {first.first_invalid}" if first.first_invalid else ""
        raise UserError(f"{first.location} has no SMILES that can be parsed{example}.")


def write_graphs(store: StoreWriter, encoder: TableEncoder) -> None:
    """Write many small graphs, block by block."""
    writer = GraphWriter(store)
    for block in graph_blocks(encoder):
        writer.add(block)
    writer.finish()


def write_edge_lists(store: StoreWriter, encoder: TableEncoder) -> None:
    """Write one graph for each edge list, which is never in memory whole."""
    writer = GraphWriter(store)
    for table in encoder.tables:
        assert isinstance(table, EdgeList)
        with Scratch.at(f"{store.location}-") as scratch:
            write_graph(table.edges(), writer, scratch)
    writer.finish()
