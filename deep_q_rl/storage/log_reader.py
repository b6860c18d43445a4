"""Reads results.csv, learning.csv and games.csv, written by this package or the 2015 program."""

from pathlib import Path

import pandas as pd

from deep_q_rl.errors import UserError
from deep_q_rl.storage import csv_logger
from deep_q_rl.storage.csv_reader import ColumnSchema, TableSchema, read_table

_ROW_TYPES = csv_logger.EvaluationRow, csv_logger.LossRow, csv_logger.GameRow
RESULTS_LOG, LEARNING_LOG, GAMES_LOG = (csv_logger.LOG_FILE_NAMES[row] for row in _ROW_TYPES)

_COLUMN_SCHEMAS = {
    "epoch": ColumnSchema(is_nonnegative_int=True),
    "num_episodes": ColumnSchema(required=False, is_nonnegative_int=True),
    "total_reward": ColumnSchema(required=False),
    "mean_q": ColumnSchema(allow_nonfinite=True),
    "phase": ColumnSchema(categories=("train", "test")),
    "step": ColumnSchema(is_nonnegative_int=True),
    "game_steps": ColumnSchema(required=False, is_nonnegative_int=True),
    "truncated": ColumnSchema(required=False, is_nonnegative_int=True),
    "mean_loss": ColumnSchema(allow_nonfinite=True, allow_empty=True),
}
_LOG_SCHEMAS: dict[str, TableSchema] = {
    csv_logger.LOG_FILE_NAMES[row_type]: {
        name: _COLUMN_SCHEMAS.get(name, ColumnSchema()) for name in row_type._fields
    }
    for row_type in _ROW_TYPES
}


def read_log(path: Path, log_name: str | None = None) -> tuple[str, pd.DataFrame]:
    """Return the log's standard file name and its rows, indexed by line number.

    If `log_name` is None, it is inferred from the header. results.csv is sorted by epoch.
    """
    schemas = {log_name: _LOG_SCHEMAS[log_name]} if log_name else _LOG_SCHEMAS
    log_name, table = read_table(path, schemas)
    if log_name == RESULTS_LOG:
        for line_number, epoch in table.epoch[table.epoch.duplicated()].items():
            raise UserError(f"{path}, line {line_number}: duplicate epoch {epoch:.0f}")
        table = table.sort_values("epoch")
    return log_name, table
