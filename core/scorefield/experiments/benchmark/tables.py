"""Summaries in Markdown."""

import statistics
from collections.abc import Callable, Iterable, Sequence
from itertools import product
from typing import Any

from scorefield.specs.benchmark import Case, CaseResult

Cell = Callable[[list[CaseResult]], str]


def combinations(**choices: Iterable[Any]) -> list[Case]:
    return [dict(zip(choices, values, strict=True)) for values in product(*choices.values())]


def having(results: list[CaseResult], **choices: Any) -> list[CaseResult]:
    return [result for result in results if choices.items() <= result.case.items()]


def grouped(results: list[CaseResult], names: Sequence[str]) -> dict[tuple[Any, ...], list[CaseResult]]:
    """Group results by their values of those choices, in the order of first appearance."""
    groups: dict[tuple[Any, ...], list[CaseResult]] = {}
    for result in results:
        groups.setdefault(tuple(result.case.get(name, "") for name in names), []).append(result)
    return groups


def mean(figure: str, form: str, *, spread: bool = False, scale: float = 1, **choices: Any) -> Cell:
    """A cell with a figure's mean over the results that have those choices, and if asked its standard deviation."""

    def cell(results: list[CaseResult]) -> str:
        values = [scale * each.figures[figure] for each in having(results, **choices) if figure in each.figures]
        deviation = f" ± {statistics.stdev(values):{form}}" if spread and len(values) > 1 else ""
        return f"{statistics.fmean(values):{form}}{deviation}" if values else ""

    return cell


def table(title: str, results: list[CaseResult], rows: Sequence[str], columns: dict[str, Cell]) -> str:
    """One row for each combination of the choices in `rows`. Empty if no such case has been run."""
    if not results:
        return ""
    lines = [[*(name.capitalize() for name in rows), *columns], ["---"] * (len(rows) + len(columns))]
    lines += [
        [*map(str, key), *(cell(group) for cell in columns.values())] for key, group in grouped(results, rows).items()
    ]
    return f"{title}\n\n" + "\n".join(f"| {' | '.join(line)} |" for line in lines)
