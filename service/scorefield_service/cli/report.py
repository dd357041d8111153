"""Results on stdout, as tables for people or JSON for programs."""

import typer
from rich import box
from rich.console import Console
from rich.table import Table

from scorefield.specs.records import TrainingRecord
from scorefield.specs.results import Estimate, Study

UNRELIABLE = 3
_SAMPLERS = {"diffusion": "Diffusion", "hmc": "HMC", "integration": "Integration"}


def conclude(result: Study | Estimate | TrainingRecord, as_json: bool) -> None:
    """Print a command's result, and leave with the status that it calls for."""
    print_result(result, as_json)
    exit_if_unreliable(result)


def exit_if_unreliable(result: Study | Estimate | TrainingRecord) -> None:
    if not isinstance(result, TrainingRecord) and not result.reliable:
        raise typer.Exit(UNRELIABLE)


def print_result(result: Study | Estimate | TrainingRecord, as_json: bool = False) -> None:
    if as_json:
        print(result.model_dump_json(indent=2, ensure_ascii=True))
        return
    # A fixed width, since a narrow terminal must never cut a number short.
    console = Console(markup=False, highlight=False, width=200)
    if isinstance(result, TrainingRecord):
        console.print(_describe_training(result), f"The seed was {result.seed}.")
        return
    sides = [result.diffusion, result.hmc] if isinstance(result, Study) else [result]
    console.print(f"{sides[0].theory}, seed {sides[0].seed}", style="bold")
    if isinstance(result, Study):
        console.print(_describe_training(result.training))
    console.print(_table(result, sides))
    if result.reliable:
        console.print("Reliable: every check passed.", style="green")
    else:
        console.print("UNRELIABLE: do not quote these numbers.", style="bold red")
        for problem in result.problems:
            console.print(f"- {problem}", soft_wrap=True)


def _describe_training(record: TrainingRecord) -> str:
    return f"Trained to ESS {record.ess:.1%} in {record.updates:,} updates and {record.seconds:.0f} s."


def _table(result: Study | Estimate, sides: list[Estimate]) -> Table:
    table = Table("Observable", box=box.SIMPLE_HEAD)
    for side in sides:
        table.add_column(_SAMPLERS[side.method] + ("" if side.reliable else " (unchecked)"), justify="right")
    if isinstance(result, Study):
        table.add_column("z", justify="right")
    for name in dict.fromkeys(name for side in sides for name in side.numbers):
        z = [f"{result.z[name]:+.1f}"] if isinstance(result, Study) and name in result.z else []
        table.add_row(name, *(str(side.numbers.get(name, "")) for side in sides), *z)
    table.add_section()
    table.add_row("samples", *(f"{side.samples:,}" for side in sides))
    table.add_row("effective samples", *(f"{side.effective_samples:,}" for side in sides))
    table.add_row("ESS", *(f"{side.ess:.1%}" for side in sides))
    if isinstance(result, Study) and result.ess_from_hmc is not None:
        table.add_row("ESS seen from HMC", f"{result.ess_from_hmc:.1%}")
    return table
