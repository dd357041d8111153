"""What training and drawing cost on two cores of an ordinary processor.

Plans that rest on these figures, and not on a clock, are the same in every run and on every machine.
"""


def update_seconds(volume: int) -> float:
    """One update of polishing."""
    return 6e-3 + 2e-5 * volume


def draw_seconds(volume: int) -> float:
    """One draw by the flow, with its measurements and its share of their analysis."""
    return 1e-5 + 2e-7 * volume
