"""Writes a report to a directory. Only the files of an earlier report are overwritten."""

from collections.abc import Collection
from pathlib import Path

from deep_q_rl.analysis.plots import figure_io
from deep_q_rl.analysis.report.document import Document, render_html, render_markdown
from deep_q_rl.errors import UserError
from deep_q_rl.storage import files

HTML_FILE_NAME, MARKDOWN_FILE_NAME = "index.html", "report.md"
_MANIFEST_NAME = ".report-files"


def check_writable(
    output_directory: Path, file_names: Collection[str] = (HTML_FILE_NAME, MARKDOWN_FILE_NAME)
) -> None:
    """Raise UserError if writing `file_names` would overwrite a file outside the manifest."""
    if output_directory.exists() and not output_directory.is_dir():
        raise UserError(f"--output {output_directory} is a file, not a directory")
    for name in sorted(set(file_names) - _read_manifest(output_directory)):
        if (path := output_directory / name).exists():
            raise UserError(f"{path} is not from an earlier report; choose another --output")


def write_report(output_directory: Path, document: Document, include_svg: bool = False) -> None:
    """Write the HTML page, the Markdown page and the figures, and delete stale report files."""
    formats = ["png", "pdf", *["svg"] * include_svg]
    images_by_name = {
        figure.name: figure_io.render_figure(figure.draw_fn, *formats)
        for figure in document.list_figures()
    }
    contents = {
        f"{name}.{suffix}": data
        for name, images in images_by_name.items()
        for suffix, data in images.items()
    }
    png_by_name = {name: images["png"] for name, images in images_by_name.items()}
    contents[MARKDOWN_FILE_NAME] = render_markdown(document).encode()
    contents[HTML_FILE_NAME] = render_html(document, png_by_name).encode()
    check_writable(output_directory, contents)
    output_directory.mkdir(parents=True, exist_ok=True)
    stale_names = _read_manifest(output_directory) - set(contents)
    # The manifest is written first, so that an interrupted report can be overwritten.
    _write_manifest(output_directory, {*contents, *stale_names})
    for name, data in contents.items():
        _write_file(output_directory / name, data)
    for name in stale_names:
        (output_directory / name).unlink()
    _write_manifest(output_directory, contents)


def _read_manifest(directory: Path) -> set[str]:
    """Return the names in the manifest that exist directly in `directory`."""
    if not (directory / _MANIFEST_NAME).is_file():
        return set()
    file_names = (directory / _MANIFEST_NAME).read_text("utf-8", errors="replace").splitlines()
    return {path.name for path in directory.iterdir() if path.name in file_names}


def _write_manifest(directory: Path, file_names: Collection[str]) -> None:
    text = "".join(f"{name}\n" for name in sorted(file_names))
    _write_file(directory / _MANIFEST_NAME, text.encode())


def _write_file(path: Path, data: bytes) -> None:
    with files.atomic_write(path) as file:
        file.write(data)
