"""The best rows by a model's predictions, as a table."""

from dxnv.data.dataset import Dataset
from dxnv.engine.memory import MemoryEstimate
from dxnv.estimators.suggestions import shortlist
from dxnv.formats.label_files import ROW
from dxnv.inference.block_prediction import BlockPredictor
from dxnv.inference.shortlist import Goal, ShortlistPass
from dxnv.jobs.predictions import classes_of, kept_columns, table_columns
from dxnv.jobs.row_tables import Columns, identifiers, ranking_column, ranking_name


def best_rows(outputs: BlockPredictor, data: Dataset, count: int, goal: Goal) -> Columns:
    """The best rows in order, labelled or not. Only they get the `outputs`."""
    predictor, rows = outputs.predictor, data.rows()
    kept = kept_columns(data, outputs, [ROW, ranking_name(predictor, goal)])
    steps = ShortlistPass(predictor, goal, count, outputs.dtype)
    besides = MemoryEstimate(here=2 * min(count, len(rows)) * outputs.row_bytes, hint="lower --top")
    best = shortlist(rows, steps, "Ranking rows", besides, data.name).rows
    columns = identifiers(data, best.numbers)
    columns |= {name: reader.take(best.numbers) for name, reader in kept.items()}
    columns |= table_columns(outputs(best.X), classes_of(predictor))
    # The values that ranked the rows, which a second prediction might round otherwise.
    return columns | ranking_column(predictor, goal, best.keys)
