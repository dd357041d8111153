"""`python -m scorefield_service` is the `scorefield` command."""

from scorefield_service.cli.main import main

main()
