"""The encoder's download, against a mock of the hub on the loopback interface."""

import hashlib
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import pytest
from huggingface_hub import constants

from static_ros.errors import StaticRosError
from static_ros.model.pretrained import find_pretrained_weights

HUB_ID, CONTENT = "facebook/dinov2-small", b"weights" * 1000
SHA256 = hashlib.sha256(CONTENT).hexdigest()


class HubHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append((self.path, dict(self.headers)))
        is_redirect = self.path != "/storage"
        self.send_response(302 if is_redirect else 200)
        self.send_header(*(("Location", "/storage") if is_redirect else ("Content-Length", len(CONTENT))))
        self.end_headers()
        self.wfile.write(b"" if is_redirect else self.server.content)


@pytest.fixture
def hub(monkeypatch, tmp_path):
    with HTTPServer(("127.0.0.1", 0), HubHandler) as server:
        server.requests, server.content = [], CONTENT
        monkeypatch.setattr(constants, "ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setenv("HF_TOKEN", "mock-token")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("hub_id", [HUB_ID, "facebook/dinov2-base"])
def test_one_anonymous_download_of_a_fixed_commit(hub, hub_id, capsys):
    for _ in range(2):
        assert find_pretrained_weights(hub_id, SHA256).read_bytes() == CONTENT
    (path, _), (redirected_path, _) = hub.requests
    assert redirected_path == "/storage"
    assert len(bytes.fromhex(path.removeprefix(f"/{hub_id}/resolve/").removesuffix("/model.safetensors"))) == 20
    for _, headers in hub.requests:
        assert headers.keys() <= {"Host", "User-Agent", "Accept-Encoding", "Connection"}
        assert headers["User-Agent"] == "static_ros"
    assert "Downloading" not in capsys.readouterr().err


@pytest.mark.parametrize(("content", "sha256"), [(CONTENT[:-1], None), (CONTENT[::-1], SHA256)], ids=["short", "wrong"])
def test_a_bad_download_is_not_cached(hub, content, sha256):
    hub.content = content
    with pytest.raises(StaticRosError, match="incomplete, or its SHA-256 differs"):
        find_pretrained_weights(HUB_ID, sha256)
    hub.content = CONTENT
    assert find_pretrained_weights(HUB_ID, sha256).read_bytes() == CONTENT


def test_an_unreachable_hub_fails_without_a_retry(hub, monkeypatch):
    hub.shutdown()
    hub.server_close()
    monkeypatch.setattr(time, "sleep", pytest.fail)
    with pytest.raises(StaticRosError, match="To work offline"):
        find_pretrained_weights(HUB_ID, SHA256)


def test_offline_mode_makes_no_request(hub, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(StaticRosError, match="HF_HUB_OFFLINE"):
        find_pretrained_weights(HUB_ID, SHA256)
    assert not hub.requests
