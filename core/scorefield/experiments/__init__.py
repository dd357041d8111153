"""The reproduction of the paper, and the benchmark of schedules, solvers and training choices."""
