import selectors
import socket
import subprocess
import sys


def test_the_hubs_timeouts_can_be_waited_for(monkeypatch):
    monkeypatch.setenv("HF_HUB_ETAG_TIMEOUT", "9999999999")
    monkeypatch.setenv("HF_HUB_DOWNLOAD_TIMEOUT", "300")
    script = "import despur, huggingface_hub.constants as c; print(c.HF_HUB_ETAG_TIMEOUT, c.HF_HUB_DOWNLOAD_TIMEOUT)"
    endless, usual = map(int, subprocess.check_output([sys.executable, "-c", script]).split())
    assert usual == 300 and endless > 20 * 24 * 3600
    first, second = socket.socketpair()
    with first, second, selectors.DefaultSelector() as selector:
        selector.register(first, selectors.EVENT_WRITE)
        assert selector.select(endless)
