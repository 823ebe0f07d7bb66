"""Closes the teams that a program has left open. Peers take a rank that exits without that for dead."""

import atexit
from weakref import WeakSet

from . import _native

_teams: WeakSet[_native.Team] = WeakSet()


def closed_at_exit(team: _native.Team) -> _native.Team:
    _teams.add(team)
    return team


@atexit.register
def close_teams() -> None:
    for team in list(_teams):
        team.close()
