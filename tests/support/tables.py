"""Writing a table in the ways that people do, and its features as they are by hand."""

import bz2
import csv
import gzip
import io
import lzma
from dataclasses import dataclass

import numpy as np
import pandas as pd

import dxnv

TOWNS = ["Köln", "Paris, TX", 'the "Hub"', "semi;colon", "two\nlines"]
DATE_FORMS = [
    *("%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%Y/%m/%d", "%d-%b-%Y", "%B %d, %Y"),
    *(
        "%d %B %Y",
        "%m/%d/%y",
        "%Y-%m-%dT00:00:00Z",
        "%a, %d %b %Y 00:00:00 GMT",
        "%m/%d/%Y 12:00 AM",
    ),
]
COMPRESSORS = {"": bytes, ".gz": gzip.compress, ".bz2": bz2.compress, ".xz": lzma.compress}


def shops(n_rows=60, seed=0):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "area": np.where(
                np.arange(n_rows) % 9 == 4, np.nan, rng.normal(size=n_rows).round(4) * 900
            ),
            "staff": rng.integers(-3, 5000, n_rows),
            "town": np.resize(TOWNS, n_rows)[rng.permutation(n_rows)],
            "opened": pd.Timestamp("2001-03-25")
            + pd.to_timedelta(np.r_[0, rng.integers(0, 7000, n_rows - 1)], "D"),
            "owned": np.arange(n_rows) % 3 == 0,
        }
    ).round({"area": 2})
    sales = (table["town"] == "Köln") * 2 + table["owned"] + table["staff"] / 2500
    return table.assign(sales=sales.round(4).where(np.arange(n_rows) % 4 != 1))


def features_of(table):
    days = (table["opened"] - pd.Timestamp("1970-01-01")).dt.days.to_numpy()
    waves = [wave(2 * np.pi * days / span) for span in (365.2425, 7) for wave in (np.sin, np.cos)]
    towns = [table["town"] == town for town in sorted(TOWNS)]
    return np.column_stack(
        [table["area"], table["staff"], *towns, days, *waves, table["owned"]]
    ).astype(float)


@dataclass(frozen=True)
class Form:
    delimiter: str = ","
    decimal: str = "."
    thousands: bool = False
    encoding: str = "utf-8"
    newline: str = "\n"
    title: bool = False
    blank_rows: bool = False
    padding: str = ""
    header: bool = True
    upper: bool = False
    missing: str = ""
    dates: str = "%Y-%m-%d"
    truths: tuple = ("False", "True")
    quote_all: bool = False
    index: bool = False
    compression: str = ""

    def _field(self, value):
        if isinstance(value, pd.Timestamp):
            return value.strftime(self.dates)
        if isinstance(value, bool):
            return self.truths[value]
        if isinstance(value, str):
            return value
        if value != value:
            return self.missing
        text = f"{value:,}" if self.thousands else str(value)
        return text.translate(str.maketrans(".,", ",.")) if self.decimal == "," else text

    def _line(self, fields):
        def quoted(field):
            text, quoting = io.StringIO(), csv.QUOTE_ALL if self.quote_all else csv.QUOTE_MINIMAL
            csv.writer(text, delimiter=self.delimiter, quoting=quoting).writerow([field])
            return text.getvalue()[:-2] if field else ""

        return self.delimiter.join(self.padding + quoted(field) + self.padding for field in fields)

    def write(self, table, path):
        rows = [list(map(self._field, row)) for row in table.astype(object).to_numpy().tolist()]
        names = [name.upper() if self.upper else name for name in table]
        if self.index and self.header:
            names, rows = ["", *names], [[str(at), *row] for at, row in enumerate(rows)]
        lines = [self._line(fields) for fields in [names] * self.header + rows]
        if self.blank_rows:
            lines[3:3] = ["", self.delimiter * (len(names) - 1), "  "]
            lines += ["", ""]
        lines = ["Shops of the north", ""] * self.title + lines
        content = "".join(line + self.newline for line in lines).encode(self.encoding)
        (path := path.with_name(path.name + self.compression)).write_bytes(
            COMPRESSORS[self.compression](content)
        )
        return path


def imported(path, reference=None, **options):
    """X and y, in memory. `reference` is a model, a dataset or a store's path."""
    with dxnv.read(path, like=reference, **options) as data:
        return [None if part is None else part.compute() for part in (data.X, data.y)]
