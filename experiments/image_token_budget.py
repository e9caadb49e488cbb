"""What a token budget costs an image: tokens, aspect distortion, detail and time.

    python experiments/image_token_budget.py --images photos/ --out out/image-token-budget

Writes `images.csv` (a row per image and budget), `summary.csv` and `sweep.png`. With
`--budgets 16 64 --repeats 1` a few images take seconds.

On the 12 nature photos (1.3 to 4.9 megapixels) of Debian's mate-backgrounds 1.26.0, with
`--images /usr/share/backgrounds/mate/nature`, the sweep takes 26 s on two cores of an AMD EPYC
(Linux, MLX's CPU build). The medians:

    budget   tokens   distortion   detail lost   RMS error    time
        16       15        4.2 %          85 %         6.2   32 ms
        64       60        4.2 %          72 %         3.7   23 ms
       256      240        4.2 %          51 %         2.4   31 ms
      1024     1000        0.0 %          29 %         1.3   44 ms
      4096     3587        0.0 %           6 %         0.5   79 ms
"""

import csv
import dataclasses
import io
import re
import statistics
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import tyro
from PIL import Image
from tqdm import tqdm

from codeclab.errors import CodeclabError, one_line
from codeclab.files import atomic_write
from codeclab.vision import Processor, load_image

if TYPE_CHECKING:
    import mlx.core as mx

METRICS = {
    "tokens": "Tokens",
    "distortion_percent": "Aspect distortion (%)",
    "detail_lost_percent": "Detail lost (% of edge energy)",
    "rms_error": "RMS error (levels of 255)",
    "milliseconds": "Time (ms)",
}
SUFFIX = re.compile(r"\.(avif|bmp|gif|hei[cf]|jfif|jp2|jpe?g|p[bgp]m|png|tiff?|webp)", re.I)

Row = dict[str, str | float]


@dataclasses.dataclass(frozen=True)
class Config:
    """Sweep the image token budget over a folder of images."""

    images: Path
    """A folder of images. Its subfolders are searched too."""
    out: Path = Path("out/image-token-budget")
    """The folder for the tables and the plot."""
    budgets: tuple[int, ...] = (16, 64, 256, 1024, 4096)
    """The values of max_num_image_tokens to try."""
    model: str | None = None
    """A model folder or hub id for the other settings (default: the processor's own)."""
    repeats: int = 3
    """Timed runs per image and budget; the median is kept."""


def sweep(config: Config) -> list[Processor]:
    """A processor for each budget, smallest first."""
    if not config.budgets or min(*config.budgets, config.repeats) < 1:
        raise CodeclabError("give at least one budget, and --budgets and --repeats of 1 or more")
    base = Processor.from_pretrained(config.model) if config.model else Processor()
    budgets = sorted(set(config.budgets))
    return [dataclasses.replace(base, max_num_image_tokens=budget) for budget in budgets]


def find_images(config: Config) -> list[Path]:
    if not config.images.is_dir():
        raise CodeclabError(f"{config.images}: not a folder; give --images a folder of images")
    own_plot = (config.out / "sweep.png").resolve()
    files = [
        path
        for path in sorted(config.images.rglob("*"))
        if not any(part.startswith(".") for part in path.relative_to(config.images).parts)
        and not path.is_dir()
        and path.resolve() != own_plot
    ]
    images = [path for path in files if SUFFIX.fullmatch(path.suffix)]
    if not images:
        raise CodeclabError(f"{config.images}: holds no images; give a folder of JPEG or PNG files")
    if others := sorted({path.suffix.lower() or path.name for path in {*files} - {*images}}):
        print(f"skipping files that are not images: {', '.join(others)}", file=sys.stderr)
    return images


def energy(x: "mx.array") -> "mx.array":
    """The sum of squares of [H, W, 3], taken row by row to keep float32 accurate."""
    return x.square().sum(axis=(1, 2)).sum()


def edge_energy(x: "mx.array") -> float:
    return float(energy(x[1:] - x[:-1]) + energy(x[:, 1:] - x[:, :-1]))


def detail_lost(
    image: Image.Image, pixels: "mx.array", processor: Processor
) -> tuple[float, float]:
    """Compare an image with its pixel values, enlarged back to its size.

    Gives the error's edge energy as a percentage of the image's (0 when nothing is lost, 100 when
    only a flat colour is left), and the RMS error in levels.
    """
    import mlx.core as mx

    mean, std = mx.array(processor.image_mean), mx.array(processor.image_std)
    levels = ((pixels.transpose(1, 2, 0) * std + mean) * 255).round().astype(mx.uint8)
    restored = Image.fromarray(np.array(levels)).resize(image.size, Image.Resampling.LANCZOS)
    original = mx.array(np.asarray(image)).astype(mx.float32)
    error = mx.array(np.asarray(restored)) - original
    edges = edge_energy(original)
    lost = 100 * edge_energy(error) / edges if edges else 0.0
    return lost, (float(energy(error)) / error.size) ** 0.5


def measure(image: Image.Image, processor: Processor, repeats: int) -> Row:
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        pixels, tokens = processor.preprocess_image(image)
        seconds.append(time.perf_counter() - start)
    rows, columns = processor.grid(image.height, image.width)
    stretch = (columns / rows) / (image.width / image.height)
    lost, error = detail_lost(image, pixels, processor)
    return {
        "height": image.height,
        "width": image.width,
        "budget": processor.max_num_image_tokens,
        "rows": rows,
        "columns": columns,
        "tokens": tokens,
        "distortion_percent": 100 * (max(stretch, 1 / stretch) - 1),
        "detail_lost_percent": lost,
        "rms_error": error,
        "milliseconds": 1e3 * statistics.median(seconds),
    }


def summarise(rows: Sequence[Row]) -> list[Row]:
    """Each budget's medians over the images."""
    summary: list[Row] = []
    for budget in dict.fromkeys(row["budget"] for row in rows):
        chosen = [row for row in rows if row["budget"] == budget]
        medians = {key: statistics.median(float(row[key]) for row in chosen) for key in METRICS}
        summary.append({"budget": budget, **medians})
    return summary


def cell(value: str | float) -> str:
    if isinstance(value, str):
        # A spreadsheet would run a file name that starts like a formula.
        return f"'{value}" if value.lstrip().startswith(("=", "+", "-", "@")) else value
    return f"{value:.2f}".removesuffix(".00")


def as_csv(rows: Sequence[Row]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows([list(rows[0]), *(map(cell, row.values()) for row in rows)])
    return text.getvalue().encode("utf-8-sig", "backslashreplace")  # Excel needs the mark


def as_plot(rows: Sequence[Row], summary: Sequence[Row]) -> bytes:
    from matplotlib.figure import Figure

    budgets = [float(row["budget"]) for row in summary]
    figure = Figure(figsize=(12, 6.5), layout="constrained")
    *panels, spare = figure.subplots(2, 3).flat
    for axes, (key, title) in zip(panels, METRICS.items(), strict=True):
        by_image = np.reshape([float(row[key]) for row in rows], (-1, len(budgets)))
        thin = axes.plot(budgets, by_image.T, ".-", color="0.75", linewidth=0.8)
        thick = axes.plot(budgets, [float(row[key]) for row in summary], "o-", linewidth=2)
        axes.set(title=title, xlabel="Token budget", xscale="log")
        axes.set_xticks(budgets, [cell(budget) for budget in budgets])
        if key == "tokens":
            axes.set_yscale("log")
        else:
            axes.set_ylim(bottom=0)
        axes.minorticks_off()
    spare.axis("off")
    spare.legend([thin[0], thick[0]], ["each image", f"median of {len(thin)}"], loc="center")
    png = io.BytesIO()
    figure.savefig(png, format="png", dpi=110)
    return png.getvalue()


def run(config: Config) -> None:
    processors, paths = sweep(config), find_images(config)
    try:
        import matplotlib  # noqa: F401
    except ImportError as error:
        raise CodeclabError(
            f"the plot needs matplotlib ({one_line(error)}); run `pip install matplotlib`"
        ) from None
    processors[0].preprocess_image(Image.new("RGB", (512, 512)))  # start-up costs are not timed

    rows: list[Row] = []
    for path in tqdm(paths, unit="image", leave=False, disable=None):
        name, image = path.relative_to(config.images).as_posix(), load_image(path)
        rows += [{"image": name, **measure(image, each, config.repeats)} for each in processors]

    summary = summarise(rows)
    print(f"Medians over {len(paths)} image(s)")
    for line in [list(summary[0]), *(map(cell, row.values()) for row in summary)]:
        print("  ".join(text.rjust(len(key)) for text, key in zip(line, summary[0], strict=True)))
    outputs = {
        "images.csv": as_csv(rows),
        "summary.csv": as_csv(summary),
        "sweep.png": as_plot(rows, summary),
    }
    for name, content in outputs.items():
        with atomic_write(config.out / name) as file:
            file.write(content)
    print(f"Wrote {', '.join(outputs)} to {config.out}")


if __name__ == "__main__":
    try:
        run(tyro.cli(Config))
    except (CodeclabError, ImportError) as error:
        sys.exit(f"error: {error}")
