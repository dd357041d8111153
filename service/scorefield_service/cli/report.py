"""Results on stdout, as tables for people or JSON for programs."""

import typer
from rich import box
from rich.console import Console
from rich.table import Table

from scorefield.specs.records import METHOD_NAMES, TrainingRecord
from scorefield.specs.results import Diagnostics, Estimate, Study
from scorefield.specs.scan import Scan

UNRELIABLE = 3
_ROWS_OF_A_SCAN = 9
_NOT_REACHED = "The error that was asked for was NOT reached, within the limits on the work and on its precision."

Result = Study | Scan | Estimate | TrainingRecord


def conclude(result: Result, as_json: bool) -> None:
    """Print a command's result, and leave with the status that it calls for."""
    print_result(result, as_json)
    exit_if_unreliable(result)


def exit_if_unreliable(result: Result) -> None:
    if not isinstance(result, TrainingRecord) and not result.reliable:
        raise typer.Exit(UNRELIABLE)


def print_result(result: Result, as_json: bool = False) -> None:
    if as_json:
        print(result.model_dump_json(indent=2, ensure_ascii=True))
        return
    # A fixed width, since a narrow terminal must never cut a number short.
    console = Console(markup=False, highlight=False, width=200)
    if isinstance(result, TrainingRecord):
        console.print(_describe_training(result), f"The seed was {result.seed}.")
        return
    if isinstance(result, Scan):
        _print_scan(console, result)
    else:
        sides = [result.diffusion, result.hmc] if isinstance(result, Study) else [result]
        console.print(_title(sides[0]), style="bold", soft_wrap=True)
        if isinstance(result, Study):
            console.print(_describe_training(result.training))
        console.print(_table(result, sides))
        if sides[0].diagnostics.get("error_reached") is False:
            console.print(_NOT_REACHED, style="yellow", soft_wrap=True)
    if result.reliable:
        console.print("Reliable." if isinstance(result, Scan) else "Reliable: every check passed.", style="green")
    else:
        console.print("UNRELIABLE: do not quote these numbers.", style="bold red")
        for problem in result.problems:
            console.print(f"- {problem}", soft_wrap=True)


def _title(estimate: Estimate) -> str:
    facts, diagnostics = [str(estimate.theory)], estimate.diagnostics
    if "reweighted_from" in diagnostics:
        facts.append(f"reweighted from {estimate.theory.coupling.symbol} = {diagnostics['reweighted_from']}")
    if estimate.method == "imported":
        facts += _how_it_was_read(diagnostics)
    facts += ["signs of m randomised"] * ("signs_randomised" in diagnostics)
    facts += ["vacua reweighted"] * ("vacua_reweighted" in diagnostics)
    return ", ".join(facts + [f"seed {estimate.seed}"] * (estimate.seed is not None))


def _how_it_was_read(diagnostics: Diagnostics) -> list[str]:
    chains, stored = diagnostics["chains"], diagnostics.get("weights_kind")
    kind = {0: "independent draws", 1: "one chain"}.get(int(chains or 0), f"{chains} chains")
    if diagnostics["weighted"]:
        kind += {"log_weights": " with log-weights", "log_q": " with weights from ln q"}.get(
            str(stored), " with weights"
        )
    changes = {
        "reordered": "sorted by number",
        "unfilled": "without {:,} unfilled rows",
        "copies": "without {:,} configurations that were there twice",
    }
    made = [words.format(diagnostics[name]) for name, words in changes.items() if diagnostics.get(name)]
    return [f"read as {diagnostics['layout']}", kind, *made]


def _print_scan(console: Console, scan: Scan) -> None:
    settings = scan.settings
    title = f"{settings}, {len(scan.runs)} runs, seed {settings.seed}"
    console.print(title, style="bold")
    table = Table("κ", box=box.SIMPLE_HEAD)
    for curve in scan.curves:
        table.add_column(f"U, L = {curve.size}, {METHOD_NAMES[curve.method]}", justify="right")
    for row in range(_ROWS_OF_A_SCAN):
        index = round(row * (len(scan.kappa) - 1) / (_ROWS_OF_A_SCAN - 1))
        cumulants = (curve.observables["binder_cumulant"][index] for curve in scan.curves)
        table.add_row(f"{scan.kappa[index]:.6g}", *(str(each or "") for each in cumulants))
    console.print(table)
    for crossing in scan.crossings:
        sizes = "L = {} and {}".format(*crossing.sizes)
        console.print(
            f"{METHOD_NAMES[crossing.method]}: {sizes} cross at κ = {crossing.kappa}, U = {crossing.binder_cumulant}."
        )
    for pair, z in scan.z.items():
        console.print(f"The samplers' crossings {pair} are {abs(z):.1f}σ apart.")
    if not scan.crossings and len(settings.sizes) > 1:
        console.print("No clear crossing of the Binder cumulants U: try a wider range of κ, or more samples.")
    if failed := sum(bool(run.problems) for run in scan.runs):
        console.print(f"Runs that failed a check, and were left out: {failed}.")


def _describe_training(record: TrainingRecord) -> str:
    where = " or more, for κ from {} to {},".format(*record.kappa) if record.kappa else ""
    return f"Trained to ESS {record.ess:.1%}{where} in {record.updates:,} updates and {record.seconds:.0f} s."


def _table(result: Study | Estimate, sides: list[Estimate]) -> Table:
    table = Table("Observable", box=box.SIMPLE_HEAD)
    for side in sides:
        table.add_column(
            METHOD_NAMES.get(side.method, side.method) + ("" if side.reliable else " (unchecked)"), justify="right"
        )
    if isinstance(result, Study):
        table.add_column("z", justify="right")
    for name in dict.fromkeys(name for side in sides for name in side.numbers):
        z = [f"{result.z[name]:+.1f}"] if isinstance(result, Study) and name in result.z else []
        table.add_row(name, *(str(side.numbers.get(name, "")) for side in sides), *z)
    table.add_section()
    table.add_row("samples", *(f"{side.samples:,}" for side in sides))
    table.add_row("effective samples", *(f"{side.effective_samples:,}" for side in sides))
    if any(side.equivalent_samples for side in sides):
        worth = (side.equivalent_samples or side.effective_samples for side in sides)
        table.add_row("worth independent ones", *(f"{each:,}" for each in worth))
    table.add_row("ESS", *(f"{side.ess:.1%}" for side in sides))
    if isinstance(result, Study) and result.ess_from_hmc is not None:
        table.add_row("ESS seen from HMC", f"{result.ess_from_hmc:.1%}")
    return table
