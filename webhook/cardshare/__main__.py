from cardshare.cli.main import main

main()
