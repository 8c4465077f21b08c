"""Sizes and waits that tests lower, so that small inputs take the paths of large ones.

When one of them moves or gets another name, only this table changes.
"""

from contextlib import contextmanager

import pytest

SIZES = {
    # The engine
    "block_bytes": "engine.arrays.BLOCK_BYTES",
    "fewest_block_rows": "engine.arrays._FEWEST_BLOCK_ROWS",
    "most_block_rows": "engine.arrays._MOST_BLOCK_ROWS",
    "cores": "engine.memory.CPU_COUNT",
    "held_labels": "engine.parts._MOST_HELD_LABELS",
    "fewest_tasks": "engine.runs._FEWEST_TASKS",
    "regrouping_file_bytes": "engine.regrouping._FILE_BYTES",
    "regrouping_lanes": "engine.regrouping._MOST_LANES",
    # Waits
    "connect_seconds": "engine.clusters.cluster._CONNECT_SECONDS",
    "tend_seconds": "engine.clusters.detached._TEND_SECONDS",
    "held_seconds": "engine.clusters.pauses._HELD_SECONDS",
    "look_seconds": "engine.clusters.pauses._LOOK_SECONDS",
    "paused_seconds": "engine.clusters.pauses._PAUSED_SECONDS",
    "start_seconds": "pipeline.submission._START_SECONDS",
    "lease_pauses": "storage.leases._CONFLICT_PAUSES",
    # Methods
    "auto_held_bytes": "estimators.auto.choice.HELD_BYTES",
    "auto_few_labels": "estimators.auto.choice.FEW_LABELS",
    "auto_most_xnv_labels": "estimators.auto.choice._MOST_XNV_LABELS",
    "auto_whole_rows": "estimators.auto.row_sample.MOST_WHOLE_ROWS",
    "auto_sample_rows": "estimators.auto.row_sample._SAMPLE_ROWS",
    "falk_held_bytes": "estimators.falk.estimator.HELD_BYTES",
    "falk_cluster_rows": "estimators.falk.estimator._CLUSTER_ROWS",
    "falk_held_model_bytes": "estimators.falk.cell_store.HELD_MODEL_BYTES",
    "falk_cache_bytes": "estimators.falk.cell_store._CACHE_BYTES",
    "neighbour_keys": "estimators.falk.neighbours._KEYS_PER_CALL",
    "svm_cache_values": "estimators.falk.smo._CACHE_VALUES",
    "svm_entries_per_run": "estimators.falk.svm_training._ENTRIES_PER_RUN",
    "nystrom_tuning_rows": "estimators.nystrom.estimator.TUNING_ROWS",
    "nystrom_sample_rows": "estimators.nystrom.estimator._LABELLED_SAMPLE_ROWS",
    "gram_block_graphs": "estimators.wl.gram._BLOCK_GRAPHS",
    "relabelling_block_size": "estimators.wl.relabelling.BLOCK_SIZE",
    "xnv_rows_per_member": "estimators.xnv.estimator._FEWEST_ROWS_PER_MEMBER",
    "fingerprinted_rows": "estimators.learners._FINGERPRINTED_ROWS",
    "clear_lead": "inference.active_learning._CLEAR_LEAD",
    "error_rows": "inference.block_prediction._MOST_ERROR_ROWS",
    "metric_rows": "numerics.solvers.metric_learning._MOST_ROWS",
    "mixed_columns": "numerics.solvers.metric_learning._MOST_MIXED_COLUMNS",
    # Jobs
    "evaluated_labels": "jobs.cross_validation._MOST_LABELLED",
    "fit_store_bytes": "jobs.fitting._STORE_BYTES",
    # Reading and writing
    "scanned_values": "data.scanning._MOST_SCANNED_VALUES",
    "totals_rows": "data.scanning.MOST_SHEET_ROWS",
    "synthetic_chunk_rows": "data.synthetic._MOST_CHUNK_ROWS",
    "kept_categories": "formats.columns.column_reader.KEPT_CATEGORIES",
    "most_categories": "formats.columns.column_reader.MOST_CATEGORIES",
    "most_classes": "formats.columns.target_columns.MOST_CLASSES",
    "cube_slab_bytes": "formats.cubes.rechunking._SLAB_BYTES",
    "strip_slab_values": "formats.geo.strips._SLAB_VALUES",
    "edge_chunk_bytes": "formats.graphs.edge_lists._CHUNK_BYTES",
    "edge_group_keys": "formats.graphs.edge_lists._GROUP_KEYS",
    "edge_sampling_step": "formats.graphs.edge_lists._SAMPLING_STEP",
    "molecule_batch_rows": "formats.graphs.molecules.BATCH_ROWS",
    "cut_smiles_characters": "formats.graphs.giants.PIECE_CHARACTERS",
    "whole_smiles_characters": "formats.graphs.rdkit_parser.PIECE_CHARACTERS",
    "window_cells": "formats.grids.grid._MOST_CELLS",
    "parquet_joined_bytes": "formats.tables.parquet._JOINED_BYTES",
    "parquet_repeated_bytes": "formats.tables.parquet._MOST_REPEATED_BYTES",
    "table_head_values": "formats.tables.table_import._HEAD_VALUES",
    "sheet_rows": "formats.tables.workbook_export._MOST_ROWS",
    "workbook_batch_cells": "formats.tables.workbooks._BATCH_CELLS",
    "workbook_bytes": "formats.tables.workbooks._MOST_BYTES",
    "text_bytes": "formats.text_chunks.CHUNK_BYTES",
    "first_text_bytes": "formats.text_chunks.FIRST_CHUNK_BYTES",
    "chunk_bytes": "storage.writers.CHUNK_BYTES",
    "chunk_rows": "storage.writers._CHUNK_ROWS",
}


@contextmanager
def shrunk(**sizes):
    """Set some of `SIZES` for a while. The `shrink` fixture sets them for the rest of a test."""
    with pytest.MonkeyPatch.context() as patch:
        for name, value in sizes.items():
            patch.setattr(f"dxnv.{SIZES[name]}", value)
        yield
