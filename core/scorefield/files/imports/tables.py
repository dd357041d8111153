"""Text tables of numbers, as programs print them and spreadsheets save them."""

import csv
import itertools
import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import numpy as np

from scorefield.errors import InputError
from scorefield.files.imports.arrays import BYTES_PER_SLICE, Array, Mapped, Values, check_room

Line = tuple[int, str]
"""A line's number, and its text."""

_LONGEST_LINE = 2**26
_MOST_LINES_ABOVE = 1000
_LINES_COMPARED = 20
_MOST_NUMBERS_IN_A_TITLE = 8
_HASH = re.compile(r"(?<!\d\.)#(?![^\sa-z,;#!]{2,12}[!?]|N/?[ADV]\b)")
"""It starts a comment, but not in a spreadsheet's `#VALUE!` or `#N/A`, nor in the `1.#INF` of programs on Windows."""
_COMMENT = re.compile(rf'[\s"]*((?:{_HASH.pattern}|[%!])[#%!]*|//)')
_NUMBER = re.compile(r"[-+]?((\d+(\.\d*)?|\.\d+)(e[-+]?\d+)?|nan|inf|infinity)", re.ASCII | re.IGNORECASE)
_DECIMAL_COMMAS = re.compile(r";|\d,\d+([eE][-+]?\d+)?\s+[-+−\d]")
_MARKS = str.maketrans({"−": "-", "D": "e", "d": "e"} | dict.fromkeys(";|\"'[]{}\N{NO-BREAK SPACE}", " "))


def read_table(path: Path, name: str, folder: Path, lattice: tuple[int, ...] | None) -> dict[str, Array]:
    """The sites as `array`, other columns by their names, and the text above as `header`. Nothing if it is no table."""
    check_room(folder, path.stat().st_size)
    with path.open(encoding="utf-8-sig", errors="replace") as file, (copy := folder / "table").open("wb") as numbers:
        lines = _lines(file, name)
        above, first, width = _find_start(lines)
        if not first:
            return {}
        marks = _marks_for(first[0][1])
        for block in _blocks(itertools.chain(first, lines), {text for _, text in above}, marks):
            numbers.write(_parse(block, width, name).data)
    table = np.memmap(copy, float, "r").reshape(-1, width)
    columns = _split(table, _column_names(above, width), lattice, name)
    header = np.array("\n".join(text[:1000] for _, text in above))
    return {key: Mapped(values) for key, values in ({"header": header} | columns).items()}


def _lines(file: IO[str], name: str) -> Iterator[Line]:
    for number, text in enumerate(iter(lambda: file.readline(_LONGEST_LINE), ""), 1):
        if len(text) == _LONGEST_LINE:
            raise InputError(f"line {number:,} of {name} has over {_LONGEST_LINE:,} characters: save a .npy file")
        yield number, text.rstrip("\n")


def _marks_for(text: str) -> dict[int, str]:
    """What turns lines like this one into numbers with spaces between them."""
    return _MARKS | {ord(","): "." if _DECIMAL_COMMAS.search(_uncommented(text).strip(" ;")) else " "}


def _uncommented(text: str) -> str:
    if _COMMENT.match(text):
        return ""
    return _HASH.split(text, maxsplit=1)[0] if "#" in text else text


def _find_start(lines: Iterator[Line]) -> tuple[list[Line], list[Line], int]:
    """The lines above the table, its first ones, and its width. A few sizes, or the columns' numbers, are a title."""
    seen: list[Line] = []
    widths, size = {}, 0
    for line in itertools.islice(lines, _MOST_LINES_ABOVE):
        cells = _uncommented(line[1]).translate(_marks_for(line[1])).split()
        numbers = list(filter(_NUMBER.fullmatch, cells))
        counts_columns = len(numbers) > 1 and any(
            all(number == str(at) for at, number in enumerate(numbers, first)) for first in (0, 1)
        )
        if 2 * len(numbers) > len(cells) and not counts_columns:
            widths[len(seen)] = len(cells)
        seen.append(line)
        if len(widths) == _LINES_COMPARED or (size := size + len(line[1])) > _LONGEST_LINE:
            break
    if not widths:
        return seen, [], 0
    [(usual, _)] = Counter(reversed(widths.values())).most_common(1)
    start = next(at for at, width in widths.items() if width == usual or width > _MOST_NUMBERS_IN_A_TITLE)
    return seen[:start], seen[start:], usual


def _blocks(lines: Iterator[Line], titles: set[str], marks: dict[int, str]) -> Iterator[list[Line]]:
    """The rows, a few megabytes at a time. A program that appends to its file may repeat its titles there."""
    block, size = [], 0
    for number, text in lines:
        if text in titles or not (row := _uncommented(text).translate(marks).strip()):
            continue
        block.append((number, row))
        if (size := size + len(row)) > BYTES_PER_SLICE // 4:
            yield block
            block, size = [], 0
    if block:
        yield block


def _parse(block: list[Line], width: int, name: str) -> Values:
    try:
        if (values := np.loadtxt([text for _, text in block], comments=None, ndmin=2)).shape[1] == width:
            return values
    except ValueError:
        pass
    if len(block) > 1:
        return np.concatenate([_parse([line], width, name) for line in block])
    number, cells = block[0][0], block[0][1].split()
    if (column := next((at for at, cell in enumerate(cells, 1) if not _NUMBER.fullmatch(cell)), None)) is not None:
        raise InputError(f"value {column:,} in line {number:,} of {name} is not a number: mend or remove that line")
    raise InputError(
        f"line {number:,} of {name} has {len(cells):,} numbers, and other rows have {width:,}: mend or remove it"
    )


def _column_names(above: list[Line], width: int) -> list[str]:
    """From the last line above the table that has a different cell for each column.

    pandas and R give their index no name.
    """
    for _, line in reversed(above):
        text = line[mark.end() :] if (mark := _COMMENT.match(line)) else line
        delimiter = next((each for each in ";\t,|" if each in text), " ")
        try:
            cells = (cell.strip() for cell in next(csv.reader([text.strip()], delimiter=delimiter)))
        except csv.Error:  # a cell too long to be a name
            continue
        names = [cell.replace("/", " ") for cell in cells if cell]
        if names and len(set(names)) == len(names) in (width, width - 1):
            return ["index"] * (width - len(names)) + names
    return []


def _split(table: Values, names: list[str], lattice: tuple[int, ...] | None, name: str) -> dict[str, Values]:
    """The sites are the columns whose names differ only in their numbers, or else all but an index in front."""
    named = {key: table[:, column] for column, key in enumerate(names)}
    if lattice:
        families = defaultdict(list)
        for column, key in enumerate(names):
            families[re.sub(r"\d+", "", key)].append(([int(each) for each in re.findall(r"\d{1,9}", key)], column))
        sites = [
            [column for _, column in sorted(each)] for each in families.values() if len(each) == math.prod(lattice)
        ]
        if len(sites) == 1:
            first, last = sites[0][0], sites[0][-1]
            in_order = sites[0] == list(range(first, last + 1))
            others = {names[column]: table[:, column] for column in set(range(len(names))) - set(sites[0])}
            return others | {"array": table[:, first : last + 1] if in_order else table[:, sites[0]]}
    elif names and len(table) > 1:
        return named
    whole = [bool((column == np.round(column)).all()) for column in table[:1000, :2].T]
    is_before_spins = whole == [True, True] and np.abs(table[:1000, 1]).max() <= 1 < table[:1000, 0].max()
    found = {"index": table[:, 0]} if (whole == [True, False] or is_before_spins) and len(table) > 1 else {}
    sites_only = table[:, len(found) :]
    return found | {"array": _as_configurations(sites_only, lattice, name) if lattice else sites_only}


def _as_configurations(table: Values, lattice: tuple[int, ...], name: str) -> Values:
    volume, width = math.prod(lattice), table.shape[1]
    if volume in table.shape:
        return table
    for extents in (lattice, lattice[::-1]):
        if width in (1, extents[-1]) and table.size % volume == 0:
            return table.reshape(-1, volume) if width == 1 else table.reshape(-1, *extents)
    raise InputError(
        f"{name} has {len(table):,} rows of {width:,} numbers, and the lattice has {volume:,} sites: check the "
        f"shape. A configuration takes a row, a column, or whole rows of 1 or {lattice[-1]} numbers. Other columns "
        "need a header, in which the sites have numbered names"
    )
