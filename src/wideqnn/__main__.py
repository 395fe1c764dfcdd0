"""`python -m wideqnn`."""

from wideqnn._cli.app import main

main()
