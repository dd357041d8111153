"""The `scorefield` command. Modules here import what is slow inside their commands, so that `--help` is quick."""
