from rematch.cli.main import main

main()
