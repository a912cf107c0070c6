"""`python -m ranksplit`."""

from ranksplit.cli import main

main()
