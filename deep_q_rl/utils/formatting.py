"""Text formatting of titles, scores, durations and tables."""

from collections.abc import Callable, Sequence

MISSING_VALUE = "\N{EN DASH}"


def sanitize_text(text: str) -> str:
    """Replace unprintable characters: file names can contain newlines and unencodable bytes."""
    return "".join(char if char.isprintable() else "\N{REPLACEMENT CHARACTER}" for char in text)


def format_game_title(rom: str) -> str:
    """Format a ROM id: "space_invaders" gives "Space Invaders". Empty means unspecified."""
    return rom.replace("_", " ").title() or "Unspecified game"


def format_score(score: float, half_width: float | None = None) -> str:
    """Format a score to one decimal place, with the half-width of its interval if there is one."""
    return f"{score:,.1f}" if half_width is None else f"{score:,.1f} ± {half_width:,.1f}"


def format_duration(seconds: float) -> str:
    """Format a duration in seconds below 100 s, in minutes below 100 min, and else in hours."""
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:,.1f} h"


def format_table(
    rows: Sequence[Sequence[str]], pad: Callable[[str, int], str] = str.ljust
) -> list[str]:
    """Return one line per row, with each cell padded to its column's width by `pad`.

    All rows must have the same length. `pad=str.rjust` aligns the cells to the right.
    """
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(pad, row, widths)).rstrip() for row in rows]


def pluralize(count: int, noun: str) -> str:
    """Format a count with its noun: "1 run", "2 runs"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
