"""Figures as pictures, and the table as Markdown."""

from pathlib import Path

import matplotlib.figure
import numpy as np
from matplotlib.axes import Axes

from scorefield.experiments.paper.figures import Figure, Panel, Series, TableRow

# Okabe and Ito's colours, which stay apart for colour-blind readers.
_STYLES = {
    "cvsi": ("#D55E00", "o"),
    "tsi": ("#E69F00", "^"),
    "iw-cvsi": ("#000000", "P"),
    "iw-tsi": ("#CC79A7", "v"),
    "d-cvsi": ("#009E73", "D"),
    "d-tsi": ("#56B4E9", "<"),
    "d-dsi": ("#0072B2", "s"),
    "dsi": ("#0072B2", "s"),
    "sampler": ("#56B4E9", ""),
    "reweighted": ("#D55E00", ""),
}
_LINEAR_WITHIN = 0.05


def draw(figure: Figure, number: int, file: Path) -> None:
    count = max(1, len(figure.panels))
    columns = 2 if count == 4 else count
    rows = count // columns
    canvas = matplotlib.figure.Figure(figsize=(3 + 3.2 * columns, 0.8 + 3.2 * rows), layout="constrained")
    for axes, panel in zip(canvas.subplots(rows, columns, squeeze=False).flat, figure.panels, strict=False):
        _draw_panel(axes, panel)
    canvas.suptitle(f"Figure {number}. {figure.title} ({figure.network})", fontsize="medium")
    if figure.panels:
        canvas.legend(*canvas.axes[0].get_legend_handles_labels(), loc="outside right center", frameon=False)
    else:
        canvas.axes[0].set_title("The training did not get through its first round.")
    if any(series.reliable for panel in figure.panels for series in panel.series.values()):
        canvas.supxlabel("Open marks failed a check; × on the top edge diverged.", fontsize="small", color="0.35")
    canvas.savefig(file, format="png", dpi=110)


def _draw_panel(axes: Axes, panel: Panel) -> None:
    axes.set(title=panel.title, xlabel=panel.x_label, ylabel=panel.y_label)
    axes.set_yscale(
        panel.y_scale, **({"linthresh": _LINEAR_WITHIN, "linscale": 2} if panel.y_scale == "symlog" else {})
    )
    axes.grid(color="0.92")
    axes.set_axisbelow(True)
    for place, (name, series) in enumerate(panel.series.items()):
        if name == "HMC":
            axes.fill_between(series.x, np.array(series.y), step="mid", color="0.8", label=name)
        elif series.reliable:
            _draw_points(axes, name, series, shift=2 ** (0.05 * (place - (len(panel.series) - 1) / 2)))
        else:
            style = "default" if _STYLES[name][1] else "steps-mid"
            axes.plot(series.x, np.array(series.y), color=_STYLES[name][0], drawstyle=style, label=name)
    if panel.y_scale == "symlog":
        _tick_signed_errors(axes)


def _draw_points(axes: Axes, name: str, series: Series, shift: float) -> None:
    """Side by side at each lattice size."""
    (colour, marker), x = _STYLES[name], shift * np.array(series.x)
    y, error, failed = np.array(series.y, float), np.array(series.error, float), ~np.array(series.reliable)
    axes.errorbar(x, y, error, color=colour, marker=marker, linewidth=1, capsize=2, label=name)
    axes.plot(x[failed], y[failed], marker, color=colour, markerfacecolor="white", zorder=3)
    for lost in x[np.isnan(y)]:
        axes.plot(lost, 1, "x", color=colour, transform=axes.get_xaxis_transform(), clip_on=False)
    axes.set_xscale("log")
    axes.set_xticks(series.x, [f"{extent:g}" for extent in series.x])
    axes.set_xticks([], minor=True)


def _tick_signed_errors(axes: Axes) -> None:
    """The scale is linear near zero, and logarithmic beyond."""
    axes.axhline(0, color="0.4", linewidth=0.8, zorder=1)
    low, high = axes.get_ylim()
    sizes = [_LINEAR_WITHIN / 2, _LINEAR_WITHIN, *10.0 ** np.arange(0, 12, 1 if max(-low, high) < 1e4 else 3)]
    ticks = [tick for size in [0, *sizes] for tick in {size, -size} if low <= tick <= high]
    if len(ticks) < 3:
        axes.set_yscale("linear")
    else:
        axes.set_yticks(ticks, [f"{tick:g}".replace("-", "−") for tick in ticks])


def markdown(rows: list[TableRow]) -> str:
    lines = ["| L | Phase | Network | Weights | βF/V | By integration | ESS | z | Checks |", "| --- " * 9 + "|"]
    for row in rows:
        found = [row.weights or "", row.free_energy_density or "", row.by_integration]
        compared = [f"{row.ess.value:.1%}" if row.ess else "", "" if row.z is None else f"{row.z:+.2f}"]
        checks = " ".join(row.problems).replace("|", r"\|") or "Passed"
        lines.append(
            "| " + " | ".join(map(str, [row.extent, row.phase, row.network, *found, *compared, checks])) + " |"
        )
    return "\n".join(lines) + "\n"
