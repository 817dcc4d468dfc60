"""Stands in for CANN's msprof. It uses only the standard library, since it runs without site-packages.

STANDIN_MSPROF makes an export misbehave: ``fail`` exits with an error, ``idle`` finds no kernel, and ``hang=FILE``
writes its process id to FILE and waits.
"""
