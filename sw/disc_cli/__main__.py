from disc_cli.main import main

raise SystemExit(main())
