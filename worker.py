"""Host agents: `python worker.py …` is `signoff worker …`."""

import sys

from signoff.cli import main

if __name__ == "__main__":
    main(["worker", *sys.argv[1:]])
