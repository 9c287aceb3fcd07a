"""Headless Chromium, driven through its DevTools protocol on a pipe."""

import base64
import json

from harness.process import wait_until


class Browser:
    """One tab. It runs on a simulated host, so nothing that Chromium sends can leave."""

    def __init__(self, spawn, host, profile):
        flags = ["--no-sandbox", "--disable-gpu", "--remote-debugging-pipe"]
        # Chromium reads commands from descriptor 3, and answers on 4.
        script = 'exec chromium-headless-shell "$@" 3<&0 4>&1 1>&2'
        command = ["sh", "-c", script, "sh", *flags, f"--user-data-dir={profile}"]
        self._process = spawn(command, host=host, env={"HOME": profile})
        self._calls = 0
        self._session = {}
        tab = self._call("Target.createTarget", url="about:blank")["targetId"]
        self._session = self._call("Target.attachToTarget", targetId=tab, flatten=True)
        for domain in "Page", "Network", "Log":
            self._call(f"{domain}.enable")
        self.set_screen()

    def _messages(self):
        assert self._process.returncode is None, self._process.stderr
        return [json.loads(text) for text in self._process.stdout.split("\0")[:-1]]

    def _call(self, method, **params):
        self._calls += 1
        message = {"id": self._calls, "method": method, "params": params} | self._session
        self._process.stdin.write(json.dumps(message).encode() + b"\0")
        [reply] = wait_until(
            lambda: [m for m in self._messages() if m.get("id") == self._calls], method
        )
        assert "error" not in reply, reply
        return reply["result"]

    def _events(self, method):
        return [m["params"] for m in self._messages() if m.get("method") == method]

    def set_screen(self, width=1200, scheme="light"):
        size = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
        self._call("Emulation.setDeviceMetricsOverride", **size)
        feature = {"name": "prefers-color-scheme", "value": scheme}
        self._call("Emulation.setEmulatedMedia", features=[feature])

    def open(self, url):
        loads = self.loads
        assert "errorText" not in self._call("Page.navigate", url=url)
        wait_until(lambda: self.loads > loads, f"{url} to load")

    @property
    def loads(self):
        """How many pages have loaded."""
        return len(self._events("Page.loadEventFired"))

    @property
    def requests(self):
        """Every URL that a page has asked for."""
        return [event["request"]["url"] for event in self._events("Network.requestWillBeSent")]

    @property
    def complaints(self):
        """What Chromium has logged about the pages, such as a breach of their security policy."""
        return [event["entry"]["text"] for event in self._events("Log.entryAdded")]

    def evaluate(self, expression):
        reply = self._call("Runtime.evaluate", expression=expression, returnByValue=True)
        assert "exceptionDetails" not in reply, reply
        return reply["result"].get("value")

    def each(self, selector, expression="e.innerText"):
        """The value of an expression of `e`, for each element that matches."""
        elements = f"[...document.querySelectorAll({json.dumps(selector)})]"
        return self.evaluate(f"{elements}.map(e => {expression})")

    def text(self, selector):
        """What a reader sees of the elements that match, with single spaces."""
        return " ".join(" ".join(self.each(selector)).split())

    def screenshot(self, path):
        """Writes the whole page as a PNG."""
        page = self._call("Page.getLayoutMetrics")["cssContentSize"] | {"scale": 1}
        shot = self._call("Page.captureScreenshot", clip=page, captureBeyondViewport=True)
        path.write_bytes(base64.b64decode(shot["data"]))
