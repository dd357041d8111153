"""`python -m scorefield_service` is the `scorefield` command."""

from scorefield_service.cli.main import main

if __name__ == "__main__":  # a process that exports for the API runs this file too
    main()
