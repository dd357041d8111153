"""From an ensemble to observables with errors, and the checks that say whether to trust them.

pyerrors and arviz-stats take seconds to import, so functions here import them when they are first called.
"""
