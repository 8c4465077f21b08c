"""Reading items from the data, as `Card`s: the columns to show, and their values in some rows."""

from dataclasses import dataclass
from itertools import islice

import numpy as np
import pyarrow as pa

from dxnv.data.dataset import Dataset
from dxnv.data.inputs import Input
from dxnv.formats.columns.arrow_types import kind_of
from dxnv.formats.columns.column_reader import infer_kind
from dxnv.formats.columns.feature_encoding import CATEGORY, Encoding
from dxnv.formats.columns.roles import Roles
from dxnv.formats.columns.text_columns import Texts
from dxnv.formats.description import StoredSource, Table
from dxnv.formats.tables.table_export import as_records
from dxnv.jobs.row_tables import identifiers
from dxnv.numerics.matrices import Array, Matrix
from dxnv.page.cards import (
    CUTOUT,
    MOST_FACTS,
    PICTURE,
    Card,
    Field,
    feature_facts,
    field_of,
)

_MOST_PROFILED = 4096
"""More features than this are not drawn."""


def shown_columns(given: Input, named: list[str]) -> list[str]:
    """Any molecules, with the `named` columns, or else all those of text but the target."""
    source = given.description
    smiles = source.remembered.get("smiles")
    molecules = [smiles] if smiles in (*source.names, *source.beside) else []
    if named:
        return [*molecules, *named]
    roles = Roles.of(source, given.reading)
    hidden = {*roles.target_names, *given.reading.drop, *source.remembered.get("target", [])}
    hidden |= {roles.names[at] for at in roles.ids.values()}
    if isinstance(source, StoredSource):
        texts = source.record.get("kept", [])
    else:
        assert given.files
        texts = _text_columns(given.files.first, given.files.format.has_graphs, roles)
    return [*molecules, *islice((one for one in texts if one not in hidden), MOST_FACTS)]


def _text_columns(table: Table, has_graphs: bool, roles: Roles) -> list[str]:
    """The columns whose first values are text. Beside molecules, the others are not features."""
    if has_graphs:
        return [name for name, reason in roles.left_out.items() if "SMILES" in reason]
    wanted = [] if table.has_block else sorted(roles.features.values())
    wanted = [at for at in wanted if not table.names[at].endswith("]")]
    for batch in table.batches(wanted, set()) if wanted else ():
        return [roles.names[at] for at in wanted if _is_text(batch.columns[at])]
    return []


def _is_text(values: pa.Array) -> bool:
    if kind_of(values.type) != CATEGORY:
        return False
    return infer_kind(Texts.of(values[:1000]), (), is_target=False) == CATEGORY


@dataclass(frozen=True)
class ItemReader:
    """Makes cards of the rows of `data`. `is_named` is whether `--show` chose its kept columns."""

    data: Dataset
    is_named: bool

    @property
    def _lists_features(self) -> bool:
        data = self.data
        assert data.stored
        is_few = data.is_dense and 0 < len(data.stored.names) <= MOST_FACTS
        return is_few and not self.is_named

    @property
    def has_profiles(self) -> bool:
        """Whether features are drawn: for a grid, or if there is nothing else to show."""
        data = self.data
        is_bare = not (data.kept or self._lists_features)
        return (
            data.is_dense
            and 1 < data.X.shape[1] <= _MOST_PROFILED
            and bool(data.gridded or is_bare)
        )

    def cards(self, rows: Array, X: Matrix) -> list[Card]:
        """The cards of these `rows`, whose features are `X`."""
        data = self.data
        assert data.stored
        encoding = data.encoding or Encoding.of_numbers(list(data.stored.names))
        columns = {name: reader.take(rows).tolist() for name, reader in data.kept.items()}
        smiles, cards = data.options.get("smiles"), []
        for at, named in enumerate(as_records(identifiers(data, rows))):
            fields = [
                field_of(name, values[at], smiles=smiles, is_named=self.is_named)
                for name, values in columns.items()
            ]
            if data.gridded and data.gridded.map_dims:
                fields.append(Field("scene", CUTOUT, ""))
            id_name = data.options.get("id", "id")
            if "id" in named and id_name not in columns:
                own = field_of(id_name, named["id"], smiles=None, is_named=False)
                fields += [own] if own.kind == PICTURE else []
            has_profile = self.has_profiles and (data.gridded or not fields)
            if self._lists_features:
                facts = feature_facts(encoding, X[at])
                fields += [one for one in facts if one.name not in columns]
            profile = np.array(X[at], np.float32) if has_profile else None
            cards.append(Card(int(rows[at]), named, fields, profile))
        return cards
