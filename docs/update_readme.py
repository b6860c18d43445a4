"""Rewrites the README's table of claims from the runs in results/: python docs/update_readme.py"""

import re
from pathlib import Path

from deep_q_rl.analysis.discovery import list_runs, read_flicker_series, read_runs
from deep_q_rl.analysis.report.document import render_markdown_blocks
from deep_q_rl.analysis.report.summary import build_claim_list
from deep_q_rl.analysis.seed_groups import group_seeds

ROOT = Path(__file__).parents[1]


def build_readme() -> str:
    """Return the README's text, with the table of claims that results/ gives."""
    results_dir = ROOT / "results"
    groups = group_seeds(read_runs(list_runs(results_dir), {}, evaluations_only=True))
    (table,) = render_markdown_blocks(
        [build_claim_list(groups, read_flicker_series([results_dir]))]
    )
    pattern = rf"{re.escape(table.splitlines()[0])}(\n\|.*)*"
    text, table_count = re.subn(pattern, lambda _: table, (ROOT / "README.md").read_text("utf-8"))
    if table_count != 1:
        raise SystemExit(f"README.md must have 1 table of claims, found {table_count}")
    return text


if __name__ == "__main__":
    (ROOT / "README.md").write_text(build_readme(), "utf-8")
