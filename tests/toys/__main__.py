"""The `scorefield` command, with one line in a registry for each toy."""

from scorefield.runs.kinds import KINDS
from scorefield.theories.registry import FAMILIES
from tests.toys.sampler import WHITE
from tests.toys.theory import Membrane

FAMILIES["membrane"] = Membrane
KINDS["white"] = WHITE

from scorefield_service.cli.main import main  # noqa: E402 (commands and jobs are made from the registry on import)

main()
