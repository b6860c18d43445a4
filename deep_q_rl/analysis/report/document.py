"""A document model with HTML and Markdown renderers. All escaping is done in this module."""

import base64
import html
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import astuple, dataclass
from importlib.resources import files

import jinja2

from deep_q_rl.analysis.plots.figure_io import DrawFn


@dataclass(frozen=True)
class Heading:
    """A subsection heading, optionally followed by a claim's verdict."""

    text: str
    verdict: str = ""


@dataclass(frozen=True)
class Paragraph:
    """Plain text. A warning is highlighted."""

    text: str
    is_warning: bool = False


@dataclass(frozen=True)
class Table:
    """A table of plain text. The columns at the indices `numeric_columns` are right-aligned."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    numeric_columns: Sequence[int] = ()


@dataclass(frozen=True)
class ReportFigure:
    """A figure. `name` is the stem of its file names."""

    name: str
    caption: str
    draw_fn: DrawFn
    is_wide: bool = False


@dataclass(frozen=True)
class FigureGroup:
    """Figures that the HTML page lays out in one grid."""

    figures: Sequence[ReportFigure]


@dataclass(frozen=True)
class ClaimSummary:
    """A claim's verdict, and the numbers that it is based on."""

    statement: str
    verdict: str
    evidence: str


@dataclass(frozen=True)
class ClaimList:
    """A list on the HTML page, and a table in Markdown."""

    claims: Sequence[ClaimSummary]


Block = Heading | Paragraph | Table | FigureGroup | ClaimList


@dataclass(frozen=True)
class Section:
    """A titled sequence of blocks, which if `is_folded` are hidden until it is opened."""

    title: str
    blocks: Sequence[Block]
    is_folded: bool = False


@dataclass(frozen=True)
class Document:
    """A whole page. All of its text is unescaped."""

    title: str
    introduction: Sequence[Block]
    sections: Sequence[Section]

    def list_figures(self) -> list[ReportFigure]:
        """Return all figures, in document order."""
        blocks = [
            *self.introduction,
            *(block for section in self.sections for block in section.blocks),
        ]
        return [
            figure for block in blocks if isinstance(block, FigureGroup) for figure in block.figures
        ]


def render_html(document: Document, png_by_name: Mapping[str, bytes]) -> str:
    """Render a self-contained HTML page, which embeds the PNG image of each figure."""
    environment = jinja2.Environment(
        autoescape=True, trim_blocks=True, lstrip_blocks=True, undefined=jinja2.StrictUndefined
    )
    environment.filters["base64"] = lambda data: base64.b64encode(data).decode()
    environment.filters["type_name"] = lambda block: type(block).__name__
    template = files(__package__).joinpath("page.html").read_text("utf-8")
    return environment.from_string(template).render(document=document, png_by_name=png_by_name)


def render_markdown(document: Document) -> str:
    """Render GitHub-flavored Markdown that links to the PNG files in the same directory."""
    parts = [
        f"# {_escape_markdown(document.title)}",
        *render_markdown_blocks(document.introduction),
    ]
    for section in document.sections:
        blocks = render_markdown_blocks(section.blocks)
        if section.is_folded:
            parts += (
                f"<details><summary>{html.escape(section.title, quote=False)}</summary>",
                *blocks,
                "</details>",
            )
        else:
            parts += f"## {_escape_markdown(section.title)}", *blocks
    return "\n\n".join(parts) + "\n"


def render_markdown_blocks(blocks: Sequence[Block]) -> Iterator[str]:
    """Yield the Markdown paragraphs of `blocks`."""
    for block in blocks:
        match block:
            case Heading(text, verdict):
                yield f"### {_escape_markdown(text)}{verdict and f': {verdict}'}"
            case Paragraph(text, is_warning):
                yield f"{'> ' if is_warning else ''}{_escape_markdown(text)}"
            case Table(header, rows, numeric_columns):
                delimiter_row = [
                    "---:" if index in numeric_columns else "---" for index in range(len(header))
                ]
                head, *body = (map(_escape_markdown, row) for row in (header, *rows))
                yield "\n".join(f"| {' | '.join(row)} |" for row in (head, delimiter_row, *body))
            case ClaimList(claims):
                cells = [astuple(claim) for claim in claims]
                yield from render_markdown_blocks(
                    [Table(["The report's claim", "Verdict", "Our runs"], cells)]
                )
            case FigureGroup(figures):
                for figure in figures:
                    yield f"![{figure.name}]({figure.name}.png)"
                    yield _escape_markdown(figure.caption)


def _escape_markdown(text: str) -> str:
    """Escape CommonMark syntax and GitHub's math, strikethrough, emoji and autolinks."""
    return re.sub(r"[\\`*_\[\]<>|&$~#@]|:(?=\S)|(?<=www)\.", r"\\\g<0>", " ".join(text.split()))
