"""Which of a folder's logs belong to one run. A job that is started again may write into the same folder."""

from __future__ import annotations

from collections import defaultdict

from npuprof_nb.readers.watch.log_file import LogFile


def runs_among(logs: list[LogFile]) -> list[list[LogFile]]:
    """Return the logs of each run, by rank. The oldest run comes first."""
    remaining = sorted(_without_helpers(logs), key=lambda log: log.began.at_ns)
    runs = []
    while remaining:
        newest = _newest_run(remaining)
        runs.append(sorted(newest, key=lambda log: log.rank))
        remaining = [log for log in remaining if log not in newest]
    return runs[::-1]


def _newest_run(logs: list[LogFile]) -> set[LogFile]:
    """Return the last log of each rank, unless it began nearer to the run before than to the last log of all."""
    last = logs[-1]
    last_of_rank = {log.rank: log for log in logs if log.world_size == last.world_size}
    earlier = [log.began.at_ns for log in logs if last_of_rank.get(log.rank) is not log]
    if not earlier:
        return set(last_of_rank.values())
    halfway_ns = (earlier[-1] + last.began.at_ns) // 2
    return {log for log in last_of_rank.values() if log.began.at_ns >= halfway_ns}


def _without_helpers(logs: list[LogFile]) -> list[LogFile]:
    """Leave out each process that ran beside another of its rank with more steps, as a launcher or a worker does."""
    by_rank = defaultdict(list)
    for log in logs:
        by_rank[log.rank].append(log)
    kept = []
    for rivals in by_rank.values():
        if len(rivals) == 1:
            kept += rivals
            continue
        signs = {log: log.last_sign() for log in rivals}
        chosen: list[LogFile] = []
        for log in sorted(rivals, key=lambda log: -signs[log][0]):
            if not any(log.began.at_ns < signs[other][1] and other.began.at_ns < signs[log][1] for other in chosen):
                chosen.append(log)
        kept += chosen
    return kept
