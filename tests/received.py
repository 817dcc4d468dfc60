"""What a saved profile is to be equal to."""

from dataclasses import replace

from npuprof_nb import Profile
from npuprof_nb.readers.labelled import Labelled


def as_received(profile):
    """The same profile, with its remedies worded for the reader of a saved file."""
    return Profile(Labelled(profile._results.source, origin=replace(profile.info.origin, is_reloaded=True)))
