"""Start, follow and decide runs: `python starter.py …` is `signoff …`."""

from signoff.cli import main

if __name__ == "__main__":
    main()
