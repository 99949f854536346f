"""`python -m ranvier` is the `ranvier` command."""

from ranvier._command import main

raise SystemExit(main())
