from despur.cli.main import main

main()
