"""`python -m morrow`, which is also how `torchrun` starts the command."""

from morrow._cli import main

main()
