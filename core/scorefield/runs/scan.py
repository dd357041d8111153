"""A scan: its runs, and then their curves and crossings."""

import csv
import io
from collections.abc import Iterator
from pathlib import Path

from scorefield.analysis.of_scans import ScanAnalysis
from scorefield.analysis.plots import as_png, plot_scan
from scorefield.errors import InputError, validating
from scorefield.runs.plans import Host, Plan
from scorefield.specs.scan import Scan, ScanSettings


class ScanPlan(Plan[ScanSettings, Scan]):
    """A scan's steps are an ensemble for each run, after its model if it needs one."""

    result_files = ("scan.json", "scan.csv", "scan.png")

    def conclude(self, host: Host) -> Scan:
        analysis = ScanAnalysis(self.settings)
        for run, step in zip(self.settings.runs, (step for step in self.steps if step.samples), strict=True):
            analysis.add(run, host.product(step))
        return analysis.finish()

    def illustrate(self, result: Scan, host: Host) -> Iterator[bytes]:
        table = csv.writer(text := io.StringIO())
        columns = (name + suffix for name in self.settings.scanned for suffix in ("", "_error"))
        table.writerow(["method", "size", self.steps[0].theory.coupling.name, "reliable", *columns])
        for curve in result.curves:
            for value, *row in zip(self.settings.grid, *curve.observables.values(), strict=True):
                if all(row):
                    numbers = (number for each in row for number in (each.value, each.error))
                    table.writerow([curve.method, curve.size, value, result.reliable, *numbers])
        yield text.getvalue().encode()
        yield as_png(plot_scan(result))

    @classmethod
    def continuing(cls, settings: ScanSettings, earlier: Path) -> ScanSettings:
        """The sizes are added to the earlier ones, and all else must be the same."""
        with validating(f"{earlier} is not a scan"):
            before = Scan.model_validate_json(earlier.read_bytes()).settings
        sizes = tuple(dict.fromkeys(before.sizes + settings.sizes))
        with validating(f"with the sizes of {earlier}"):
            settings = settings.with_default_seed(before.seed).part(ScanSettings, sizes=sizes)
        for name, value in before:
            if name != "sizes" and value != (given := getattr(settings, name)):
                raise InputError(f"{earlier} has {name.strip('_')} = {value}, and cannot go on with {given}")
        return settings
