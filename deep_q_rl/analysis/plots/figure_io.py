"""The shared figure style, and output of a figure to bytes, a file or a window."""

import contextlib
import io
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.backends import BackendFilter, backend_registry
from matplotlib.figure import Figure

from deep_q_rl.analysis.plots.legends import refit_legend
from deep_q_rl.errors import UserError
from deep_q_rl.storage import files
from deep_q_rl.utils import system_info
from deep_q_rl.utils.paths import expand_user_path

DrawFn = Callable[[Figure], None]

TEXT_COLOR, MUTED_COLOR = "#222222", "#666666"
SUFFIXES_TEXT = ".png, .pdf, .svg or .jpg"
# Omitting the date makes the output reproducible byte for byte.
_METADATA_BY_FORMAT: dict[str, Any] = {
    "png": None,
    "pdf": {"CreationDate": None},
    "svg": {"Date": None},
    "jpg": None,
    "jpeg": None,
}
_STYLE = {
    "text.parse_math": False,  # A run's name may contain dollar signs.
    "font.size": 9,
    "axes.titlesize": 10,
    "legend.fontsize": 8,
    "legend.frameon": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "grid.color": "#e6e6e6",
    "figure.constrained_layout.use": True,
    "savefig.dpi": 200,
    "pdf.fonttype": 42,  # Publishers reject Type 3 fonts.
    "svg.hashsalt": "deep_q_rl",  # The default makes the element ids random.
    "figure.titlesize": 10,
}


class FigureOptions(NamedTuple):
    """The user's overrides of a figure's size in inches and its title. None keeps the default."""

    size: tuple[float, float] | None = None
    title: str | None = None

    def apply(self, draw_fn: DrawFn) -> DrawFn:
        """Return a function that calls `draw_fn`, and then applies the overrides."""

        def draw_with_overrides(figure: Figure) -> None:
            draw_fn(figure)
            if self.size:
                figure.set_size_inches(self.size)
                refit_legend(figure)
            if self.title is not None:
                title = figure.suptitle(self.title, wrap=True)
                title.set_in_layout(bool(self.title))

        return draw_with_overrides


@contextlib.contextmanager
def _use_style() -> Iterator[None]:
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")  # It is drawn as a box.
        yield


def render_figure(draw_fn: DrawFn, *formats: str) -> dict[str, bytes]:
    """Draw a figure once, and return its encoded bytes for each of `formats`, such as "png"."""
    images = {}
    with _use_style():
        draw_fn(figure := Figure())
        for image_format in formats:
            buffer = io.BytesIO()
            figure.savefig(buffer, format=image_format, metadata=_METADATA_BY_FORMAT[image_format])
            figure.set_layout_engine("none")  # Layout takes half the time, so compute it only once.
            images[image_format] = buffer.getvalue()
    return images


def get_image_format(output_path: Path) -> str:
    """Return the format that the suffix of `output_path` names, or raise UserError."""
    if (suffix := output_path.suffix.lower().removeprefix(".")) not in _METADATA_BY_FORMAT:
        raise UserError(f"--output must end in {SUFFIXES_TEXT}, not {output_path.name!r}")
    return suffix


def save_or_show(draw_fn: DrawFn, output_path: Path | None) -> None:
    """Save the figure in the format of `output_path`'s suffix, or open a window if it is None."""
    if output_path is None:
        _show_in_window(draw_fn)
        return
    output_path, suffix = expand_user_path(output_path), get_image_format(output_path)
    image = render_figure(draw_fn, suffix)[suffix]
    output_path.parent.mkdir(parents=True, exist_ok=True)
    with files.atomic_write(output_path) as file:
        file.write(image)
    print(f"Wrote {output_path}")


def _show_in_window(draw_fn: DrawFn) -> None:
    from matplotlib import pyplot

    headless_backends = backend_registry.list_builtin(BackendFilter.NON_INTERACTIVE)
    if not system_info.has_display() or pyplot.get_backend().lower() in headless_backends:
        raise UserError(
            "no display or interactive Matplotlib backend is available; "
            "save the plot with --output FILE.png"
        )
    with _use_style():
        draw_fn(pyplot.figure("deep_q_rl"))
        pyplot.show()


def draw_placeholder(axes: Axes, text: str) -> None:
    """Replace a panel that has no data with the explanation `text`."""
    axes.set(xticks=[], yticks=[], facecolor="#f4f4f4")
    axes.spines[:].set_visible(False)
    axes.text(0.5, 0.5, text, ha="center", va="center", color=MUTED_COLOR, transform=axes.transAxes)
