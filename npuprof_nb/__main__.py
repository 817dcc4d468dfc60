"""``python -m npuprof_nb`` is the ``npuprof`` command."""

from npuprof_nb.cli import main

raise SystemExit(main())
