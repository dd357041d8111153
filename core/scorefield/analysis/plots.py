"""The plots of a study and of a scan, as the web page draws them too."""

import io
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from scorefield.ensemble import Floats
from scorefield.specs.records import METHOD_NAMES
from scorefield.specs.results import Curves, Measured, Study
from scorefield.specs.scan import Scan

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# Okabe and Ito's colours, which stay apart for colour-blind readers.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999")
_HMC, _DIFFUSION, _RAW = _COLOURS[0], _COLOURS[1], _COLOURS[-1]
_LABELS = {
    "abs_magnetization": "⟨|m|⟩",
    "susceptibility": "V(⟨m²⟩ − ⟨m⟩²)",
    "abs_susceptibility": "V(⟨m²⟩ − ⟨|m|⟩²)",
    "helicity_modulus": "Helicity modulus",
    "binder_cumulant": "Binder cumulant",
}


def as_png(figure: "Figure") -> bytes:
    figure.savefig(content := io.BytesIO(), format="png")
    return content.getvalue()


def plot_training(study: Study, history: Sequence[tuple[int, float, float]]) -> "Figure":
    """The ESS and the loss against the updates, from a model's `history`."""
    figure, panels = _figure(_title(study), columns=2)
    updates, *series = np.reshape(history, (-1, 3)).T
    for axes, label, values in zip(panels, ("ESS", "Loss"), series, strict=True):
        axes.plot(updates, values, ".-", color=_DIFFUSION)
        axes.set(xlabel="Updates", ylabel=label)
    panels[0].plot(study.training.updates, study.training.ess, "o", color=_DIFFUSION, label="Final model")
    panels[0].legend(loc="lower right", frameon=False)
    panels[1].set_yscale("log")
    return figure


def plot_histograms(study: Study) -> "Figure":
    figure, (axes,) = _figure(_title(study))
    for label, colour, curves in _sides(study):
        edges = np.array(curves.histogram.edges)
        centres = (edges[1:] + edges[:-1]) / 2
        if colour == _DIFFUSION:
            axes.plot(centres, _numbers(curves.histogram.raw)[0], ":", color=_RAW, label="Diffusion, raw")
        _band(axes, centres, curves.histogram.reweighted, colour, label)
    axes.set(xlabel="|m|" if study.hmc.theory.has_vectors else "m", ylabel="Probability density")
    _legend(figure)
    return figure


def plot_two_point(study: Study) -> "Figure":
    figure, (axes,) = _figure(_title(study))
    for label, colour, curves in _sides(study):
        _band(axes, np.arange(len(curves.two_point), dtype=float), curves.two_point, colour, label)
    axes.set(xlabel="Distance t", ylabel="C(t) at zero momentum")
    axes.locator_params("x", integer=True)
    _legend(figure)
    return figure


def plot_observables(study: Study) -> "Figure":
    figure, (axes,) = _figure(_title(study))
    axes.axvspan(-2, 2, color="0.93", zorder=0)
    axes.barh(list(study.z), list(study.z.values()), height=0.5, color=_DIFFUSION)
    reach = 1.1 * max([4, *map(abs, study.z.values())])
    axes.set(xlabel="(diffusion − HMC) / error", xlim=(-reach, reach))
    axes.invert_yaxis()
    return figure


def plot_configurations(study: Study, fields: Mapping[str, NDArray[Any]]) -> "Figure":
    """A row for each sampler, of planes through the origin. Vectors show their first component."""
    fields = {method: some.reshape(len(some), *study.hmc.theory.shape, -1)[..., 0] for method, some in fields.items()}
    columns = max(map(len, fields.values()))
    figure, panels = _figure(_title(study), len(fields), columns, (2, 2))
    reach = max(np.abs(each).max() for each in fields.values())
    for row, (method, some) in enumerate(fields.items()):
        panels[row * columns].set_ylabel(METHOD_NAMES[method])
        for axes, field in zip(panels[row * columns :], some, strict=False):
            plane = np.atleast_2d(field[(0,) * (field.ndim - 2)])
            image = axes.imshow(plane, cmap="RdBu_r", vmin=-reach, vmax=reach, aspect="auto")
            axes.set(xticks=[], yticks=[])
    figure.colorbar(image, ax=panels, label="φ¹" if study.hmc.theory.has_vectors else "φ")
    return figure


def plot_scan(scan: Scan) -> "Figure":
    title = str(scan.settings) + _warning(scan.reliable)
    labels = {name: label for name, label in _LABELS.items() if name in scan.settings.scanned}
    figure, panels = _figure(title, (len(labels) + 1) // 2, 2, (5, 3.4))
    if len(labels) % 2:
        panels.pop().remove()
    for axes, (name, label) in zip(panels, labels.items(), strict=True):
        for curve in scan.curves:
            colour, style = (
                _COLOURS[sorted(scan.settings.sizes).index(curve.size)],
                "-" if curve.method == "hmc" else "--",
            )
            legend = f"L = {curve.size}, {METHOD_NAMES[curve.method]}"
            _band(axes, np.array(scan.kappa), curve.observables[name], colour, legend, style)
        axes.set(xlabel="κ", ylabel=label)
        axes.locator_params("x", nbins=5)
    for crossing in scan.crossings:
        kappa, cumulant = crossing.kappa, crossing.binder_cumulant
        label = "Crossing of {} and {}, ".format(*crossing.sizes) + f"{METHOD_NAMES[crossing.method]}: κ = {kappa}"
        marker = "ko" if crossing.method == "hmc" else "ks"
        panels[-1].errorbar(kappa.value, cumulant.value, cumulant.error, kappa.error, marker, markersize=3, label=label)
    _legend(figure)
    return figure


def _figure(
    title: str, rows: int = 1, columns: int = 1, panel: tuple[float, float] = (6, 3.8)
) -> tuple["Figure", list["Axes"]]:
    from matplotlib.figure import Figure

    figure = Figure((max(6, panel[0] * columns), 0.6 + panel[1] * rows), dpi=130, layout="constrained")
    figure.suptitle(title, fontsize="medium")
    return figure, list(figure.subplots(rows, columns, squeeze=False).flat)


def _legend(figure: "Figure") -> None:
    handles, labels = figure.axes[-1].get_legend_handles_labels()
    if handles:
        figure.legend(handles, labels, loc="outside lower center", ncols=3, frameon=False, fontsize="small")


def _title(study: Study) -> str:
    return f"{study.hmc.theory}{_warning(study.reliable)}"


def _warning(reliable: bool) -> str:
    return "" if reliable else " (UNRELIABLE)"


def _sides(study: Study) -> list[tuple[str, str, Curves]]:
    sides = (("HMC", _HMC, study.hmc), ("Diffusion, reweighted", _DIFFUSION, study.diffusion))
    return [
        (label, colour, curves) for label, colour, side in sides if (curves := side.curves or side.unchecked_curves)
    ]


def _numbers(values: Sequence[Measured | None]) -> Floats:
    return np.array([(each.value, each.error) if each else (np.nan, np.nan) for each in values]).T


def _band(
    axes: "Axes", x: Floats, values: Sequence[Measured | None], colour: str, label: str, style: str = "-"
) -> None:
    y, error = _numbers(values)
    axes.plot(x, y, style, color=colour, linewidth=1.2, label=label)
    axes.fill_between(x, y - error, y + error, color=colour, alpha=0.25, linewidth=0)
