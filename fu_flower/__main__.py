"""`python -m fu_flower` is the command `fu`."""

from fu_flower.cli import main

main()
