"""`python -m jaxinfer.cli`."""

import sys

from jaxinfer.cli import main

sys.exit(main())
