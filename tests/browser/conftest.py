"""Real JupyterLab in Chromium. A console error, or a request that leaves loopback, fails the test."""

import json
import os
import re
import secrets
import shutil
import subprocess
import sys
import time
from contextlib import suppress

import nbformat
import psutil
import pytest
from playwright.sync_api import expect, sync_playwright

TIMEOUT_MS = 90_000
# Playwright matches a pattern itself, so that Lab's hundreds of own requests need not pass through Python.
LEAVES_LOOPBACK = re.compile(r"^(?!file:|http://127\.0\.0\.1:\d+/)")
expect.set_options(timeout=TIMEOUT_MS)

SETTINGS = {
    "@jupyterlab/apputils-extension:notification": {"fetchNews": "false", "checkForUpdates": False},
    "@jupyterlab/notebook-extension:tracker": {"windowingMode": "none"},
}


@pytest.fixture(scope="session")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--no-sandbox"])


@pytest.fixture
def page(browser):
    faults = []

    def refuse(route):
        faults.append(f"request to {route.request.url}")
        route.abort()

    context = browser.new_context(viewport={"width": 1280, "height": 1500})
    context.set_default_timeout(TIMEOUT_MS)
    context.route(LEAVES_LOOPBACK, refuse)
    opened = context.new_page()
    opened.on(
        "console", lambda message: message.type == "error" and faults.append(f"{message.text} {message.location}")
    )
    opened.on("pageerror", lambda error: faults.append(str(error)))
    yield opened
    found = list(faults)
    context.close()
    assert found == []


class Lab:
    def __init__(self, folder):
        self.folder, self.token = folder, secrets.token_hex(16)
        homes = ("JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR")
        environment = os.environ | {name: str(folder / f".{name}") for name in homes}
        environment["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), environment["PATH"]])  # noqa: PTH120
        for plugin, settings in SETTINGS.items():
            file = folder / ".JUPYTER_CONFIG_DIR/lab/user-settings" / f"{plugin.replace(':', '/')}.jupyterlab-settings"
            file.parent.mkdir(parents=True)
            file.write_text(json.dumps(settings))
        # The debugger logs an error when a kernel is shut down under it.
        page_config = folder / ".JUPYTER_CONFIG_DIR/labconfig/page_config.json"
        page_config.parent.mkdir()
        page_config.write_text(json.dumps({"disabledExtensions": {"@jupyterlab/debugger-extension": True}}))
        flags = ["--no-browser", "--allow-root", "--ip=127.0.0.1", "--port=0", f"--IdentityProvider.token={self.token}"]
        flags += ["--LabApp.expose_app_in_browser=True", "--LabApp.extension_manager=readonly"]
        with (folder / ".log").open("w") as log:
            command = [sys.executable, "-m", "jupyterlab", *flags]
            self.process = subprocess.Popen(command, cwd=folder, env=environment, stdout=log, stderr=log)

    @property
    def address(self):
        for _ in range(TIMEOUT_MS // 100):
            for file in self.folder.glob(".JUPYTER_RUNTIME_DIR/jpserver-*.json"):
                if file.read_text().endswith("}"):
                    return json.loads(file.read_text())["url"]
            time.sleep(0.1)
        pytest.fail((self.folder / ".log").read_text())

    def stop(self):
        """Kill the server and its kernels. After a restart or a shutdown, it can be slow to end by itself."""
        server = psutil.Process(self.process.pid)
        for process in [server, *server.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self.process.wait()

    def open(self, page, name):
        page.goto(f"{self.address}doc/tree/{name}?token={self.token}")
        page.wait_for_function(
            "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.status === 'idle'"
        )

    def run(self, page, *cells, wait=True):
        """Open a new notebook of these cells, and run them all. Unless `wait`, return while they run."""
        name = f"{secrets.token_hex(4)}.ipynb"
        notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell) for cell in cells])
        notebook.metadata["kernelspec"] = {"name": "python3", "display_name": "Python 3"}
        nbformat.write(notebook, self.folder / name)
        self.open(page, name)
        if wait:
            self.command(page, "notebook:run-all-cells")
        else:
            page.evaluate("() => { jupyterapp.commands.execute('notebook:run-all-cells') }")
        return name

    @staticmethod
    def command(page, name, **arguments):
        page.evaluate("async ([name, args]) => { await jupyterapp.commands.execute(name, args) }", [name, arguments])

    @staticmethod
    def printed(page, code):
        """What some code prints in the notebook's kernel."""
        script = """async (code) => {
            const future = jupyterapp.shell.currentWidget.sessionContext.session.kernel.requestExecute({code});
            let text = "";
            future.onIOPub = ({content}) => { text += content.text ?? content.evalue ?? "" };
            await future.done;
            return text.trim();
        }"""
        return page.evaluate(script, code)


@pytest.fixture(scope="session")
def lab(browser, tmp_path_factory):
    server = Lab(tmp_path_factory.mktemp("lab"))
    yield server
    server.stop()
