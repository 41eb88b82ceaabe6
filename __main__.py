"""`python -m streamhub`."""

from .cli.main import main

main()
