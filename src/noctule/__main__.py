"""`python -m noctule`."""

import sys

from noctule.cli import main

sys.exit(main())
