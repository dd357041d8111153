"""The names under which people store configurations and what belongs to them."""

import re
import unicodedata

from scorefield.theories.stated import COUPLING_NAMES

CONFIGURATIONS = re.compile("cfgs|configs|configurations|fields?|phi|samples")
SPINS = re.compile("spins?|states?")
CHAINS = re.compile("(chain|replica|walker)(id|idx|index|number)?")
NUMBERS = re.compile(
    "index|indices|idx|idl|step|sweep|draw|iter|iterations?|itraj|traj|trajector(y|ies)|(md|mc)time"
    "|(cfg|conf|config|configuration|traj|trajectory|sample|sweep|step)(id|idx|index|no|nr|num|number)s?"
)
"""The names of the list that gives each configuration's place in its chain."""

USUAL_WEIGHTS = re.compile("(log|ln)?(w|weights?)")
LOG_DENSITIES = re.compile("(log|ln)(q.*|probs?|density)")
ANY_WEIGHTS = re.compile(f"w|.*weight.*|(log|ln)w.*|{LOG_DENSITIES.pattern}")

PARAMETERS = re.compile(
    "(run|sim|simulation|hyper|h|action|physics|physical|lattice)?"
    "(params?|pars|parameters|config|settings|info|couplings|args|options|meta|metadata|input)"
    "|action|theory|physics|lattice|simulation|phi4|target|attrs|header|comments?|description"
)
"""The names of a group, a dictionary or a text that describes the run."""


def plain(key: str) -> str:
    """The last part of a key, in lower case, with plain digits, and without separators or the marks of TeX."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", key.rpartition("/")[2]).lower())


def folder_of(key: str) -> str:
    return key.rpartition("/")[0]


def is_telling(key: str) -> bool:
    """Whether a value of this name could say something about the configurations."""
    return any(
        kind.fullmatch(plain(key)) for kind in (*COUPLING_NAMES.values(), PARAMETERS, CHAINS, NUMBERS, ANY_WEIGHTS)
    )
