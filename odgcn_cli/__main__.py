from odgcn_cli.commands.app import main

main()
