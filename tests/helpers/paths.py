"""Locations in the checkout."""

from pathlib import Path

DATA_DIR = Path(__file__).parents[1] / "data"
ROOT_DIR = Path(__file__).parents[2]
SCRIPTS_DIR = ROOT_DIR / "run_scripts"
