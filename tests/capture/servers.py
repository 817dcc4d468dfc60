"""Mock servers on 127.0.0.1, after the sources of vLLM 0.33.0 and SGLang 0.5.23, and a clock that waits for nothing."""

import gzip
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

from tests.builders import launched


def trace(kernel_us=100, rank=None, world_size=1, *, packed=True, at=None, pid=None):
    """The bytes of a trace with one kernel of this length, or with none. It was recorded `at` that time, by `pid`."""
    header = {"schemaVersion": 1, "deviceProperties": [{"id": 0, "name": "Card"}]}
    if rank is not None:
        header["distributedInfo"] = {"backend": "nccl", "rank": rank, "world_size": world_size}
    events = launched("gemm", 1000, 1010, kernel_us, 1) if kernel_us else []
    if at is not None:
        header["baseTimeNanoseconds"] = int(at * 1e9)
    if pid is not None:
        events.insert(0, {"ph": "M", "name": "process_name", "ts": 0, "pid": pid, "args": {"name": "python"}})
    text = json.dumps(header | {"traceEvents": events}).encode()
    return gzip.compress(text) if packed else text


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)


class Clock:
    """Time that passes only in `sleep`, which does what has fallen due."""

    def __init__(self):
        self.now, self._due = 0.0, []

    def after(self, seconds, action, *arguments):
        self._due.append((self.now + seconds, action, arguments))

    def sleep(self, seconds):
        self.now += seconds
        due = [each for each in self._due if each[0] <= self.now]
        self._due = [each for each in self._due if each[0] > self.now]
        for _, action, arguments in due:
            action(*arguments)


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        mock = self.server.mock
        mock.paths.append(self.path)
        mock.authorizations.append(self.headers["Authorization"])
        if self.path.endswith("/start_profile"):
            mock.body = json.loads(body)
            reply = mock.start()
        elif self.path.endswith("/stop_profile"):
            reply = mock.stop()
        else:
            reply = 404, '{"detail":"Not Found"}'
        if isinstance(reply, bytes):
            self.wfile.write(reply)
            return
        status, text = reply or (200, "")
        self.send_response(status)
        self.send_header("Location", f"{mock.url}/elsewhere")
        self.send_header("Content-Length", str(len(text.encode())))
        self.end_headers()
        self.wfile.write(text.encode())

    def date_time_string(self, timestamp=None):
        return super().date_time_string(self.server.mock.now())

    def log_message(self, *arguments):
        pass


class Plain:
    """It has the two routes and reads no body. `start` and `stop` return None, a status with a text, or raw bytes."""

    def __init__(self, folder):
        self.folder, self.paths, self.authorizations, self.body = folder, [], [], None
        self._http = HTTPServer(("127.0.0.1", 0), _Handler)
        self._http.mock = self
        self._http.handle_error = lambda *_: None  # A client that has given up
        self.url = f"http://127.0.0.1:{self._http.server_port}"
        threading.Thread(target=self._http.serve_forever, args=(0.005,), daemon=True).start()

    def now(self):
        return time.time()

    def start(self):
        return None

    def stop(self):
        write(self.folder / f"host_7.{len(self.paths):019}.pt.trace.json.gz", trace())

    def close(self):
        self._http.shutdown()
        self._http.server_close()


class Vllm(Plain):
    """Its workers stop as the iteration after `max_iterations` begins, but its front end only when it is told to."""

    workers = 1
    in_session = recording = False

    def start(self):
        if self.in_session:
            return 409, '{"error":{"message":"A profiling session is already active."}}'
        self.in_session = self.recording = True
        self._iterations = 0
        return None

    def iterate(self, times):
        for _ in range(times):
            if self._iterations == self.body.get("max_iterations"):
                self._stop_workers()
            self._iterations += 1

    def stop(self):
        self._stop_workers()
        write(self.folder / f"host_6.async_llm.{len(self.paths):019}.pt.trace.json.gz", trace(9999))
        self.in_session = False

    def _stop_workers(self):
        for rank in range(self.workers * self.recording):
            content = trace(100 * self._iterations + rank, rank, self.workers)
            write(self.folder / f"rank{rank}.{len(self.paths):019}.pt.trace.json.gz", content)
            write(self.folder / f"rank{rank}.profiler_out.txt", b"a table")
        self.recording = False


class Sglang(Plain):
    """It writes to `output_dir`, and fails a stop that comes after `num_steps` have ended the recording."""

    recording = False

    def start(self):
        if self.recording:
            return 500, "Internal Server Error"
        self.recording, self._iterations = True, 0
        return 200, "Start profiling.\n"

    def iterate(self, times):
        for _ in range(times):
            if self._iterations == self.body.get("num_steps"):
                self.stop()
            self._iterations += 1

    def stop(self):
        if not self.recording:
            return 500, "Internal Server Error"
        self.recording = False
        file = Path(self.body["output_dir"], f"17986{len(self.paths):05}.25-TP-0.trace.json.gz")
        write(file, trace(100 * self._iterations, 0))
        return 200, "Stop profiling. This will take some time.\n"
