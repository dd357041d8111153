"""Options, made from the fields of the settings that they fill. Those that no setting has are spelled out here."""

import re
from collections.abc import Callable, Mapping
from inspect import Parameter, Signature
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin

import typer
from pydantic import BaseModel
from pydantic.fields import FieldInfo

from scorefield.errors import InputError
from scorefield.specs.recipe import Recipe
from scorefield.specs.settings import Observable, Seeded
from scorefield.theories.base import LatticeTheory
from scorefield.theories.text import TheoryText, parse_terms

Options = dict[str, Any]
"""The annotations of a command's parameters, by their names."""

Seed = Annotated[int | None, typer.Option(help=Seeded.model_fields["seed"].description)]
Device = Annotated[
    str | None, typer.Option(envvar="SCOREFIELD_DEVICE", help="cpu, cuda or cuda:N; by default CUDA if there is one.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace files that are already there.")]
DataDir = Annotated[
    Path | None,
    typer.Option(
        envvar="SCOREFIELD_DATA_DIR", help="Where models and ensembles are kept; by default ./scorefield-data."
    ),
]

_FINER = [name for name in Recipe.model_fields if name not in ("preset", "network", "target", "schedule")]
"""The choices of a recipe that go under --set, as few users need them."""
_KAPPA_OR_RANGE = "The hopping parameter κ, or a range of it for one model to serve."
_RANGE_MARK = re.compile(r":|\.\.")
_OF_THE_METHOD = {*Recipe.model_fields, "weights", "steps", "solver", "grid", "eta"}


def options_for(settings: type[BaseModel], panel: str | None = None) -> Options:
    """An option for each field. It is None where it is not given, so that the settings' own default applies."""
    found: Options = {}
    fields = sorted(settings.model_fields.items(), key=lambda each: (not each[1].is_required(), each[0] == "seed"))
    for name, field in fields:
        if name == "theory" and settings is not TheoryText:
            found = options_for(TheoryText, "Theory") | found
        elif name == "kappa" and "theory" in settings.model_fields and settings is not TheoryText:
            option = typer.Option(metavar="K|LOW:HIGH", help=_KAPPA_OR_RANGE, rich_help_panel="Theory")
            found[name] = Annotated[str | None, option]
        elif name in _FINER and issubclass(settings, Recipe):
            option = typer.Option(
                "--set", metavar="NAME=VALUE", help=f"Any of {', '.join(_FINER)}.", rich_help_panel="Method"
            )
            found["choices"] = Annotated[list[str] | None, option]
        else:
            found[name] = _option(name, field, panel or ("Method" if name in _OF_THE_METHOD else None))
    return found


def take_settings(settings: type[BaseModel], given: dict[str, Any]) -> dict[str, Any]:
    """Remove from `given` what `options_for` added, and turn it into the arguments of the settings."""
    taken = _parse_choices(given.pop("choices", None) or [])
    if "theory" in settings.model_fields and settings is not TheoryText:
        if "kappa" in settings.model_fields and len(ends := _RANGE_MARK.split(given["kappa"] or "")) > 1:
            taken["kappa"], given["kappa"] = _from_text("kappa", tuple[float, float], given["kappa"]), ends[0]
        if (theory := take_theory(given)[1]) is None:
            raise InputError("give the theory, such as --shape 16x16 --kappa 0.2705 --lambda 0.022")
        taken["theory"] = theory
    for name, field in settings.model_fields.items():
        if (value := given.pop(name, None)) is not None:
            taken[field.serialization_alias or name] = _from_text(name, _plain_type(field.annotation), value)
    return taken


def take_theory(given: dict[str, Any]) -> tuple[TheoryText, LatticeTheory | None]:
    """Remove the theory's options from `given`, and tell the user what a spelling by m² and g has become."""
    text = TheoryText(**take_settings(TheoryText, given))
    if (theory := text.parse()) and (explanation := text.explain(theory)):
        typer.echo(explanation, err=True)
    return text, theory


def with_options(function: Callable[..., None], options: Mapping[str, Any], required: tuple[str, ...] = ()) -> Any:
    """Make typer pass these options to a function that takes any keywords."""

    def parameter(name: str, annotation: Any) -> Parameter:
        default = Parameter.empty if name in required else False if get_args(annotation)[0] is bool else None
        return Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=annotation)

    function.__signature__ = Signature([parameter(*each) for each in options.items()])  # type: ignore[attr-defined]
    function.__annotations__ = dict(options)
    return function


def _parse_choices(choices: list[str]) -> dict[str, Any]:
    parsed = {}
    for choice in choices:
        name, _, value = (part.strip() for part in choice.partition("="))
        if (name := name.replace("-", "_")) not in _FINER:
            raise InputError(f"--set {choice}: give NAME=VALUE, with one of {', '.join(_FINER)}")
        parsed[name] = {"true": True, "false": False}.get(value.lower(), value)
    return parsed


def _parse_goals(texts: list[str]) -> dict[str, str]:
    goals = {}
    for text in texts:
        name, _, error = (part.strip() for part in text.partition("="))
        if (name := name.replace("-", "_")) not in get_args(Observable) or not error:
            names = ", ".join(get_args(Observable))
            raise InputError(f"--until {text}: give NAME=ERROR, such as binder_cumulant=1e-4, with one of {names}")
        if name in goals:
            raise InputError(f"--until: {name} is given twice")
        goals[name] = error
    return goals


def _option(name: str, field: FieldInfo, panel: str | None) -> Any:
    kind, flag, metavar = _plain_type(field.annotation), "--" + name.strip("_").replace("_", "-"), None
    if kind is bool and field.default:
        flag += f"/--no-{flag[2:]}"
    elif get_origin(kind) is tuple:
        kind, metavar = str, "8,16" if ... in get_args(kind) else "LOW:HIGH"
    elif name == "until":
        help_ = "Sample until an observable has this error, in place of --samples. Give it once for each observable."
        return Annotated[list[str] | None, typer.Option(flag, metavar="NAME=ERROR", help=help_)]
    elif get_origin(kind) is dict or name == "term":
        return Annotated[
            list[str] | None,
            typer.Option(
                "--term", metavar="P=C", help=TheoryText.model_fields["term"].description, rich_help_panel=panel
            ),
        ]
    default = str(field.default) if field.default and not field.is_required() and not field.default_factory else False
    option = typer.Option(flag, help=field.description, metavar=metavar, show_default=default, rich_help_panel=panel)
    return Annotated[kind | None, option]


def _plain_type(annotation: Any) -> Any:
    """The type without its constraints, and without None."""
    if get_origin(annotation) in (Annotated, Union, UnionType):
        return _plain_type(next(each for each in get_args(annotation) if each is not NoneType))
    return annotation


def _from_text(name: str, kind: Any, value: Any) -> Any:
    if get_origin(kind) is dict:
        return _parse_goals(value) if name == "until" else parse_terms(value)
    if get_origin(kind) is not tuple:
        return value
    if ... in get_args(kind):
        return re.split(r"[,\s]+", value.strip(", "))
    if len(ends := re.split(r"\s*(?::|\.\.|,|\s)\s*", value.strip())) != 2:
        raise InputError(f"{name}: give a range such as 0.26:0.28, and not {value!r}")
    return ends
