"""Table I and Figures 1 to 8 of arXiv:2610.18863, from fresh runs."""
