"""The subcommands of ``npuprof``, one in each module.

Each has ``add_parser(subcommands)``, and ``run(arguments)``, which may return an exit status. They import pandas only
when they run, so that ``--help`` is quick.
"""
