"""scorefield against bijx and blackjax, which come with the `peers` extra."""
