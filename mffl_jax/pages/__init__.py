"""Self-contained HTML pages: their frame, their plots and their galleries."""

import base64
import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2

from mffl_jax.files import write_text


@dataclass(frozen=True)
class Exhibit:
    picture: bytes | None
    name: str
    caption: str


def write_page(path: Path, template: str, **content: Any) -> None:
    loader = jinja2.FileSystemLoader(Path(__file__).parent)
    environment = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined)
    environment.filters.update(percent=percent, inline=_data_url)
    write_text(path, environment.get_template(f"{template}.html.jinja").render(content))


def percent(value: float | None) -> str:
    return "-" if value is None else f"{100 * value:.2f}"


@contextmanager
def figure(png: io.BytesIO, width: float, height: float, panels: int = 1) -> Iterator[Any]:
    """Yields Matplotlib axes, and then writes the picture."""
    # Matplotlib takes a second to import, which a run should not wait for before its first step.
    import matplotlib
    from matplotlib.figure import Figure

    # Class names are text, not TeX, and may have letters that the font lacks.
    style = {"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False}
    with matplotlib.rc_context(style), warnings.catch_warnings(action="ignore", category=UserWarning):  # type: ignore[arg-type]
        canvas = Figure((width, height), dpi=110, layout="constrained")
        yield canvas.subplots(1, panels)
        canvas.savefig(png, format="png")


def _data_url(picture: bytes) -> str:
    return f"data:image/{'png' if picture[1:4] == b'PNG' else 'jpeg'};base64,{base64.b64encode(picture).decode()}"
