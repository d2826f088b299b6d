from random_models.runner import main

raise SystemExit(main())
