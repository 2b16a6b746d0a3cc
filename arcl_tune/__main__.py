from arcl_tune.cli.main import main

main()
