"""`python -m ogive` is the `ogive` command."""

import sys

from ogive.cli import main

sys.exit(main())
