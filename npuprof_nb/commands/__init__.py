"""The subcommands of ``npuprof``, one in each module."""
