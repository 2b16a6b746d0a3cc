"""`python -m arcl_tune` is the `arcl-tune` command."""

from arcl_tune.cli.main import main

main()
