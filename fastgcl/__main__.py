"""``python -m fastgcl``."""

import sys

from fastgcl.cli import main

if __name__ == "__main__":
    sys.exit(main())
