"""Capturing from a vLLM or SGLang server, through its routes that start and stop the profiler."""

from __future__ import annotations

import inspect
import math
import os
from collections.abc import Callable
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path
from typing import Any

from npuprof_nb.api.cluster import Cluster
from npuprof_nb.api.profile import Profile
from npuprof_nb.capture.attach.address import Address, NoReplyError, Reply, UnreachableError
from npuprof_nb.capture.attach.server_files import NewOutputs
from npuprof_nb.capture.attach.server_results import load_outputs
from npuprof_nb.errors import CaptureError, OptionError
from npuprof_nb.model.arguments import as_path, did_you_mean, number_within, shown, whole_number
from npuprof_nb.model.language import tr
from npuprof_nb.model.notes import Note
from npuprof_nb.model.options import LEVELS, CaptureOptions
from npuprof_nb.support.progress import tell

_START = "/start_profile"
_STOP = "/stop_profile"
_DEFAULT_S = 3
_DEFAULT_WITH_STEPS_S = 10
# How long the reply to the stop is awaited after an error or an interrupt. The server goes on writing without us.
_PARTING_S = 3
_LOGIN_REMEDY = "Give attach the server's api_key=. An SGLang that has an --admin-api-key wants that one."
_NO_ROUTE_REMEDY = (
    """vLLM has that route only if started with --profiler-config '{"profiler": "torch", "torch_profiler_dir": """
    """"/some/folder"}', or before 0.13 with VLLM_TORCH_PROFILER_DIR set. SGLang always has it. """
    "Give the address of the server itself, and not of a router."
)
_IN_PROGRESS_REMEDY = f"If it is recording already, and for nobody else, end that with a POST to {_STOP}."
_START_REMEDIES: dict[int, str] = {
    HTTPStatus.UNAUTHORIZED: _LOGIN_REMEDY,
    HTTPStatus.FORBIDDEN: _LOGIN_REMEDY,
    HTTPStatus.NOT_FOUND: _NO_ROUTE_REMEDY,
    HTTPStatus.METHOD_NOT_ALLOWED: _NO_ROUTE_REMEDY,
    HTTPStatus.CONFLICT: _IN_PROGRESS_REMEDY,
    HTTPStatus.INTERNAL_SERVER_ERROR: f"Its log says why. {_IN_PROGRESS_REMEDY}",  # As SGLang refuses a second start
}


@dataclass(frozen=True)
class _Window:
    """What to record, and what ends the recording: `during` if there is one, and else `seconds` or `steps`."""

    level: str | None
    steps: int | None
    seconds: float
    during: Callable[[], object] | None


class RunningServer:
    """A vLLM or SGLang server that can be told to profile itself. `npuprof_nb.attach` returns it.

    It holds only the address and the folder, and sends nothing until `capture` is called.

    Examples
    --------
    >>> import npuprof_nb
    >>> server = npuprof_nb.attach("http://127.0.0.1:8000", dir="traces")
    >>> server
    attach('http://127.0.0.1:8000', dir='...traces')
    """

    def __init__(
        self,
        url: str,
        dir: str | os.PathLike[str] | None = None,
        api_key: str | None = None,
        server_dir: str | os.PathLike[str] | None = None,
    ) -> None:
        self._address = Address(url, api_key)
        self._folder = None if dir is None else _checked_folder(dir)
        self._server_dir = None
        if server_dir is not None:
            as_path("server_dir", server_dir, "a folder")
            self._server_dir = os.fspath(server_dir)  # A ~ in it is the server's home.

    def __repr__(self) -> str:
        if self._folder is None:
            return f"attach({str(self._address)!r})"
        return f"attach({str(self._address)!r}, dir={str(self._folder)!r})"

    def capture(
        self,
        level: str | None = None,
        steps: int | None = None,
        *,
        seconds: float | None = None,
        during: Callable[[], object] | None = None,
        dir: str | os.PathLike[str] | None = None,
        ranks: int | None = None,
        name: str | None = None,
        timeout: float = 300,
        **options: Any,
    ) -> Profile | Cluster:
        """Have the server record for a while, and return what it wrote.

        It starts the server's profiler, stops it, also after an error or an interrupt, waits for the new files in
        `dir`, and parses those that are raw. Earlier files are left alone.

        Parameters
        ----------
        level : {"L0", "L1", "L2"}, optional
            Ask for this level's shapes, call stacks and memory. Servers heed only part of that, as a note then says.
            By default the server is asked only to leave out call stacks.
        steps : int, optional
            Ask the server to stop by itself after so many of its iterations. A note says whether it did.
        seconds : float, optional
            How long to record at most. The default is 3, or 10 with `steps`, and never more than `timeout`.
        during : callable, optional
            A function without arguments that sends your requests. The recording lasts until it returns, in place of
            `seconds`.
        dir : str or path, optional
            The folder that the server writes to, unless `npuprof_nb.attach` was given it.
        ranks : int, optional
            How many ranks' files to wait for. By default the wait ends once no more seem to come.
        name : str, optional
            A label for the result.
        timeout : float, default 300
            Seconds to wait for each of the server's replies, and then for its files.
        **options
            The other options of `npuprof_nb.record` are refused, since they are set where the server is started.

        Returns
        -------
        Profile or Cluster
            A Cluster if several ranks recorded. A Profile is what `npuprof_nb.last` then gives too.

        Raises
        ------
        OptionError
            If an argument has a bad value, no folder was given, or `during` returns an awaitable or a generator.
        CaptureError
            If the server cannot be reached, refuses, ran no kernel or has not written its files in time, or if raw
            data cannot be parsed.

        Examples
        --------
        For a server that writes to ``/data/traces``, and that has requests to answer:

        >>> import npuprof_nb
        >>> server = npuprof_nb.attach("http://127.0.0.1:8000", dir="/data/traces")
        >>> server.capture(seconds=2, name="baseline").info.name  # doctest: +SKIP
        'baseline'
        """
        _refuse(options)
        timeout = _checked_timeout(timeout)
        window = _checked_window(level, steps, seconds, during, timeout)
        name = CaptureOptions(name=name).name
        if ranks is not None:
            ranks = whole_number("ranks", ranks, 1)
        folder = self._folder if dir is None else _checked_folder(dir)
        if folder is None:
            raise OptionError(
                "Give dir=, the folder that the server writes its traces to, as this machine sees it. "
                "For vLLM that is its torch_profiler_dir. SGLang is told to write there."
            )

        outputs = NewOutputs(folder)
        try:
            ended_unasked = self._record(window, outputs, timeout)
            paths = outputs.wait_for_all(ranks, timeout)
        except BaseException:
            if outputs.may_come:
                outputs.start.abandon()
            raise
        outputs.start.settle()
        notes = _notes_on(window, stopped_itself=not ended_unasked.isdisjoint(paths))
        return load_outputs(folder, paths, name, notes + outputs.notes(paths))

    def _record(self, window: _Window, outputs: NewOutputs, timeout: float) -> set[Path]:
        """Start the server's profiler and stop it after the window. Return the outputs that had ended before that."""
        body = _start_body(window, self._server_dir or str(outputs.folder))
        try:
            try:
                reply = self._address.post(_START, timeout, body)
            except UnreachableError:
                outputs.may_come = False
                raise
            if not reply.is_ok:
                outputs.may_come = False  # A stop might end somebody else's capture.
                raise _refusal(reply)
            outputs.mark_the_start(reply.date)
            if window.during is None:
                outputs.wait_for_a_stop(window.seconds)
            else:
                _send_requests(window.during)
            ended = outputs.ended()
        except BaseException:
            if outputs.may_come:
                self._stop_early(outputs.folder, min(timeout, _PARTING_S))
            raise

        # vLLM needs the stop even after it has stopped by itself, while SGLang then answers it with an error.
        try:
            reply = self._address.post(_STOP, timeout)
        except NoReplyError as error:
            raise CaptureError(
                f"{error} A server answers only when it has written its files, which for a long capture, or one with "
                f"call stacks, takes minutes. They go to {outputs.folder}, for npuprof_nb.load."
            ) from None
        except UnreachableError as error:
            raise _not_stopped(str(error), outputs.folder) from None
        if reply.is_ok:
            return ended
        if window.steps and (ended := outputs.ended()):
            return ended
        raise _not_stopped(reply.summary, outputs.folder)

    def _stop_early(self, folder: Path, timeout: float) -> None:
        """Send the stop, and say what came of it. It raises no error, which would hide the one that is on its way."""
        try:
            reply = self._address.post(_STOP, timeout)
        except UnreachableError as error:
            tell(str(_not_stopped(str(error), folder)))
            return
        except NoReplyError:  # It answers only when it has written its files.
            reply = None
        if reply is None or reply.is_ok:
            tell(f"The server was told to stop recording. What it has recorded goes to {folder}.")
        else:
            tell(str(_not_stopped(reply.summary, folder)))


def _send_requests(during: Callable[[], object]) -> None:
    """Call `during`, and raise if it has only returned something that would send the requests later."""
    result = during()
    if inspect.iscoroutine(result) or inspect.isgenerator(result):
        result.close()
    elif not (inspect.isawaitable(result) or inspect.isasyncgen(result)):
        return
    raise OptionError(
        f"during returned a {type(result).__name__}, which nothing awaits or iterates, so its requests were not "
        "recorded. Give a function that returns only once they are answered, as with a client that is not async."
    )


def _refuse(options: dict[str, Any]) -> None:
    if not options:
        return
    option = min(options)
    known = [name for name in inspect.signature(RunningServer.capture).parameters if name not in ("self", "options")]
    raise OptionError(
        f"A server's capture takes {', '.join(known)}, and not {shown(option)}.{did_you_mean(option, known)} "
        "What else a server records is set where it is started."
    )


def _checked_folder(dir: object) -> Path:
    """Return the absolute path of the server's folder. It may be absent, since servers make it when they write."""
    folder = as_path("dir", dir, "a folder").absolute()
    if os.path.isfile(folder):  # noqa: PTH113 - pathlib raises an error for a name that is too long.
        raise OptionError(f"dir must name the folder that the server writes to, but {folder} is a file.")
    return folder


def _checked_timeout(timeout: object) -> float:
    seconds = number_within("timeout", timeout, 0, math.inf)
    if not seconds:
        raise OptionError("timeout must be a number of seconds above 0.")
    return seconds


def _checked_window(
    level: str | None, steps: int | None, seconds: float | None, during: Callable[[], object] | None, timeout: float
) -> _Window:
    if level is not None:
        level = CaptureOptions(level=level).level
    if steps is not None:
        steps = whole_number("steps", steps, 1)
    if during is not None:
        if not callable(during):
            raise OptionError(f"during must be a function, as in during=lambda: send(), not {shown(during)}.")
        if inspect.iscoroutinefunction(during) or inspect.isgeneratorfunction(during):
            raise OptionError("during must be a plain function, since an async one or a generator would never run.")
        if seconds is not None:
            raise OptionError("Give seconds= or during=, since each says when the recording ends.")
    if seconds is None:
        seconds = min(_DEFAULT_WITH_STEPS_S if steps else _DEFAULT_S, timeout)
    return _Window(level, steps, number_within("seconds", seconds, 0, math.inf), during)


def _start_body(window: _Window, server_dir: str) -> dict[str, object]:
    """Return the request to start, in the words of both servers. Each ignores the keys that it does not know."""
    # Both record call stacks unless told not to. Writing those out can keep a server from serving for minutes.
    switches = {"with_stack": False}
    memory = {}
    if window.level:
        preset = LEVELS[window.level]
        switches = {"record_shapes": preset.shapes, "with_stack": preset.stack}
        memory = {"profile_memory": preset.memory}
    sglang: dict[str, object] = {"output_dir": server_dir, **switches}
    vllm: dict[str, object] = {"profiler_kwargs": switches | memory}
    if window.steps:
        sglang["num_steps"] = window.steps
        vllm["max_iterations"] = window.steps
    return sglang | vllm


def _refusal(reply: Reply) -> CaptureError:
    remedy = _START_REMEDIES.get(reply.status, "See the server's log.")
    if HTTPStatus.MULTIPLE_CHOICES <= reply.status < HTTPStatus.BAD_REQUEST:
        remedy = "That is a redirect, which is never followed. Give the address of the server itself."
    return CaptureError(f"{reply.summary} {remedy}")


def _not_stopped(cause: str, folder: Path) -> CaptureError:
    return CaptureError(
        f"{cause} It may still be recording, which slows it: if so, send it a POST to {_STOP}. "
        f"What it has recorded goes to {folder}, for npuprof_nb.load."
    )


def _notes_on(window: _Window, *, stopped_itself: bool) -> list[Note]:
    """Return the notes on what was asked of the server, whose replies never say what it has heeded."""
    notes = []
    if window.level:
        text = tr(
            "The server was asked for the shapes, call stacks and memory of level {level}, and may have kept "
            "its own settings. Servers record host operators at any level, and on an NPU always at Level1.",
            level=window.level,
        )
        notes.append(Note("server_level", text))
    if window.steps and stopped_itself:
        text = tr(
            "The server was asked for steps={steps}, and stopped by itself. The kit did not count them.",
            steps=window.steps,
        )
        notes.append(Note("server_steps", text))
    elif window.steps:
        text = tr(
            "The server did not stop by itself after steps={steps}, so this may hold any number of steps. "
            "Either it ran too few (send more requests, or raise seconds=), or it ignores the count, like "
            "older vLLM.",
            steps=window.steps,
        )
        notes.append(Note("server_steps_not_followed", text))
    elif stopped_itself:
        text = tr("The server stopped before it was told to, as it does if it was started with max_iterations.")
        notes.append(Note("server_steps", text))
    return notes
