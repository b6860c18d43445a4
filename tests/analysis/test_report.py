"""deep-q-rl report, from run directories to output files."""

import base64
import html
import re
import shutil
from collections import defaultdict

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from PIL import Image

from deep_q_rl.analysis.plots import figure_io
from deep_q_rl.analysis.report import figures, sections
from deep_q_rl.analysis.report.document import (
    Document,
    FigureGroup,
    ReportFigure,
    Section,
    Table,
    render_html,
    render_markdown,
)
from deep_q_rl.analysis.report.writer import write_report
from deep_q_rl.cli import main
from deep_q_rl.cli import report as report_command
from deep_q_rl.errors import UserError
from deep_q_rl.evaluation import flicker_table

from helpers.report import (
    make_flicker_series,
    read_groups_from,
    read_run_metrics_from,
    set_network_name,
    write_2015_run,
    write_network,
    write_run,
)

NAME_WITH_MARKUP = "<script>alert(1) $x^$ | *a* [b](c) {{7*7}} &amp;"
MARKDOWN_PARSER = MarkdownIt("commonmark").enable(["table", "strikethrough"])


def extract_cells(page):
    return re.findall(r"<td[^>]*>(.*?)</td>", page, re.DOTALL)


@pytest.fixture(scope="module")
def repository_root(tmp_path_factory):
    """A repository with two bundled runs and one user run, after `report` with no arguments."""
    root = tmp_path_factory.mktemp("repository_root")
    bundled_run_dir = write_run(
        root / "results" / NAME_WITH_MARKUP, [4, 12], steps_per_epoch=250_000
    )
    write_network(bundled_run_dir / "network_file_2.npz")
    write_2015_run(root / "results" / "Breakout_05-28-17-09_0p00025_0p99")
    write_run(root / "results" / "runs" / "private", [1])
    write_run(root / "results" / "comparison_breakout" / "private", [1])
    for row in make_flicker_series("dqn", [9, 1], run=NAME_WITH_MARKUP):
        flicker_table.append_row(root / "results" / "flicker.csv", row)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(report_command, "_get_repository_root", lambda: root)
        assert main(["report", "--size", "7x5"]) == 0
    return root


@pytest.fixture
def output_directory(repository_root):
    return repository_root / "results" / "runs" / "report"


def test_every_figure_is_written_as_png_and_pdf(output_directory):
    images = sorted(output_directory.glob("*.png"))
    assert {path.name[:7] for path in images} >= {f"figure{number}" for number in range(1, 6)}
    for path in images:
        assert path.with_suffix(".pdf").read_bytes().startswith(b"%PDF")
        with Image.open(path) as image:
            assert image.width > 1000
            assert image.convert("L").getextrema()[0] < 50
    assert (output_directory / "flicker.png") in images
    with Image.open(output_directory / "figure4_side_by_side.png") as image:
        assert image.size == (1400, 1000)


def test_claims_and_figure_4_precede_the_folded_sections(output_directory):
    page = (output_directory / "index.html").read_text("utf-8")
    header, _, body = page.partition("</header>")
    assert header.count('<span class="verdict') == 4
    assert re.findall(r'<figure id="(\w+)"', header) == ["figure4_side_by_side"]
    assert "reproduced" not in header.partition("<img")[0]
    markdown = (output_directory / "report.md").read_text("utf-8")
    for text in body, markdown:
        assert {"Settings", "Scores by step"} <= set(re.findall("<summary>(.*?)</summary>", text))


def test_page_embeds_images_and_contains_no_local_paths(repository_root, output_directory):
    page = (output_directory / "index.html").read_text("utf-8")
    links = re.findall(r'(?:src|href)="([^"]*)"', page)
    assert all(link.startswith(("data:", "#")) for link in links)
    embedded = {base64.b64decode(link.split(",")[1]) for link in links if "image/png" in link}
    assert embedded == {path.read_bytes() for path in output_directory.glob("*.png")}
    assert str(repository_root) not in page


def test_page_reports_missing_runs_and_assumed_metadata(output_directory):
    page = html.unescape((output_directory / "index.html").read_text("utf-8"))
    assert extract_cells(page).count("no run") == 5
    assert page.count(">not enough data</span>") == 8
    assert "None of our runs has been evaluated on this game" in page
    assert "--steps-per-epoch is not given" in page
    assert "--steps-per-epoch 250,000 (report: 1,000,000)" in page
    assert "private" not in page


def test_html_and_markdown_have_equal_escaped_tables(output_directory):
    page = (output_directory / "index.html").read_text("utf-8")
    markdown = MARKDOWN_PARSER.render((output_directory / "report.md").read_text("utf-8"))
    assert "<script" not in page + markdown
    html_cells, markdown_cells = (
        [" ".join(html.unescape(cell).split()) for cell in extract_cells(text)]
        for text in (page, markdown)
    )
    claim_cell_count = 4 * 3  # The HTML page has the claims as a list.
    assert html_cells == markdown_cells[claim_cell_count:]
    assert NAME_WITH_MARKUP in html_cells


@settings(max_examples=100, deadline=None, derandomize=True)
@given(
    st.text("ab1 <>&;#*_`~|\\[]()!$:\"'-{}", min_size=1).map(lambda text: " ".join(text.split()))
)
def test_arbitrary_run_name_is_escaped(name):
    document = Document("Title", [Table(["Run", "Score"], [[name, "1"]])], [])
    for page in render_html(document, {}), MARKDOWN_PARSER.render(render_markdown(document)):
        assert "<" not in extract_cells(page)[0]
        assert [html.unescape(cell) for cell in extract_cells(page)] == [name, "1"]


def make_figure_document(*names):
    report_figures = [
        ReportFigure(name, "", lambda figure: figure.suptitle("Text")) for name in names
    ]
    return Document("Title", [], [Section("Figures", [FigureGroup(report_figures)])])


def test_report_overwrites_only_files_in_manifest(output_directory, tmp_path, monkeypatch):
    monkeypatch.setattr(figure_io, "render_figure", lambda *_: {"png": b"new"})
    report_dir = shutil.copytree(output_directory, tmp_path / "report")
    (report_dir / "user_file.png").write_bytes(b"user_file")
    original_files = {path: path.read_bytes() for path in report_dir.iterdir()}
    with pytest.raises(UserError, match=r"user_file\.png is not from an earlier report"):
        write_report(report_dir, make_figure_document("figure1_dqn", "user_file"))
    assert {path: path.read_bytes() for path in report_dir.iterdir()} == original_files

    write_report(report_dir, make_figure_document("figure1_dqn"))
    images = {path.name: path.read_bytes() for path in report_dir.glob("*.p??")}
    assert images == {"figure1_dqn.png": b"new", "user_file.png": b"user_file"}


def test_svg_is_optional_and_reproducible(tmp_path):
    for name, include_svg in ("a", True), ("b", True), ("c", False):
        write_report(tmp_path / name, make_figure_document("plot"), include_svg)
    first_path, second_path = sorted(tmp_path.glob("*/plot.svg"))
    assert b"<svg" in first_path.read_bytes()
    assert first_path.read_bytes() == second_path.read_bytes()


def test_figure_5_uses_saved_breakout_dqn_network_with_highest_step_count(tmp_path):
    for name, epoch_count, steps, network in [
        ("longest_logs", 9, 1_000_000, "dqn"),
        ("most_trained", 3, 3_000_000, "dqn"),
        ("dueling", 5, 5_000_000, "dueling"),
    ]:
        run_dir = write_run(tmp_path / name, [1] * epoch_count, network=network)
        write_network(run_dir / "network_file_1.npz", network, steps=steps)
    figure_5, _ = figures.build_filter_figures(read_run_metrics_from(tmp_path))
    assert "filters of most_trained" in figure_5.caption


def test_unrelated_index_html_is_not_overwritten(tmp_path, capsys):
    (page_path := tmp_path / "index.html").write_text("my site")
    for output_path, message in (tmp_path, "not from an earlier report"), (page_path, "is a file"):
        assert main(["report", "--output", str(output_path)]) == 1
        assert message in capsys.readouterr().err
    assert [path.read_text() for path in tmp_path.iterdir()] == ["my site"]


def test_unreadable_2015_network_gives_placeholder_figure_5(tmp_path):
    (write_2015_run(tmp_path / "old") / "network_file_1.pkl").write_text("not a network")
    (figure_5,) = figures.build_filter_figures(read_run_metrics_from(tmp_path))
    assert "The network of old cannot be drawn" in figure_5.caption


def test_page_has_unregistered_network_and_escaped_label(tmp_path):
    for rom in "breakout", "pong":
        run_dir = write_run(tmp_path / rom, [1, 2], rom=rom)
        set_network_name(run_dir, "pooled")
        (run_dir / "network_file_2.npz").write_text("never opened")
    groups = read_groups_from(tmp_path, labels=[NAME_WITH_MARKUP] * 2)
    document = sections.build_report(groups)
    assert "Across games" in [section.title for section in document.sections]
    for page in (
        render_html(document, defaultdict(bytes)),
        MARKDOWN_PARSER.render(render_markdown(document)),
    ):
        cells = [html.unescape(cell) for cell in extract_cells(page)]
        assert cells.count(NAME_WITH_MARKUP) == 3
        assert "Pong; pooled" in cells
        assert "<script" not in page
