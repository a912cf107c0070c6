"""No file name, file, message or progress bar contains the credentials of a URL."""

import sys
import threading
import traceback
import warnings
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import av
import numba  # noqa: F401 (its exit handler would keep the streams of a progress bar)
import numpy as np
import pytest

import ranksplit as rs
from ranksplit.cli import main
from ranksplit.io.address import InputAddress


class QuietHandler(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def make_url(tmp_path_factory):
    """Serve a valid, a truncated and an invalid video; return a function from name to URL."""
    root = tmp_path_factory.mktemp("served")
    with av.open(str(root / "a.mkv"), "w") as container:
        stream = container.add_stream("ffv1", 10, width=48, height=32, pix_fmt="gray")
        images = np.random.default_rng(0).integers(0, 256, (20, 32, 48), np.uint8)
        for frame in (*(av.VideoFrame.from_ndarray(image, "gray") for image in images), None):
            container.mux(stream.encode(frame))
    data = (root / "a.mkv").read_bytes()
    (root / "truncated.mkv").write_bytes(data[: len(data) // 2])
    (root / "text.mkv").write_text("not a video")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(QuietHandler, directory=root)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://bob:hunter2@127.0.0.1:{server.server_port}/{{}}?key=hunter2.token".format
        server.shutdown()


@pytest.fixture
def run_command(tmp_path, monkeypatch, capsys):
    """Run a command as on a terminal, and return everything that it prints."""
    monkeypatch.chdir(tmp_path)

    def run_command(*arguments, exit_code):
        monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
        with pytest.raises(SystemExit) as exit_info:
            main([*arguments, "-o", "out"])
        text = "".join(capsys.readouterr())
        assert (exit_info.value.code or 0) == exit_code, text
        return text

    return run_command


def test_video_batch_leaks_no_credentials(make_url, run_command):
    names = "a.mkv", "a.mkv", "missing.mkv", "text.mkv", "truncated.mkv"
    text = run_command("video", *map(make_url, names), "--format", "npy", exit_code=2)
    assert "hunter2" not in text and "bob" not in text
    assert all(name in text for name in names)
    assert {"a-1", "a-2", "truncated"} <= {path.name for path in Path("out").iterdir()}
    for path in Path("out").rglob("*"):
        assert "hunter2" not in str(path)
        assert path.is_dir() or b"hunter2" not in path.read_bytes()


def test_url_is_not_resumed(make_url, run_command):
    arguments = "video", make_url("a.mkv"), make_url("a.mkv"), "--outputs", "events"
    run_command(*arguments, exit_code=0)
    assert "--overwrite" in run_command(*arguments, exit_code=2)


@pytest.mark.parametrize("command", ["split", "compare", "denoise", "demo"])
def test_command_that_takes_no_url_leaks_no_credentials(make_url, run_command, command):
    text = run_command(command, make_url("a.mkv"), exit_code=2)
    assert "a.mkv" in text and "hunter2" not in text


@pytest.mark.parametrize(
    "convert", [lambda url: url[len("http://") :], lambda url: url.partition("@")[2], Path]
)
def test_malformed_url_leaks_no_credentials(make_url, convert):
    with pytest.raises((ValueError, OSError)) as caught:
        list(rs.video.separate(convert(make_url("missing.mkv"))))
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))


def test_url_as_an_output_creates_no_directory(make_url, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = rs.decompose(np.ones((3, 3)), "ialm")
    with pytest.raises(ValueError, match=r"the output is a URL \(http://\.\.\.\)"):
        result.save(make_url("a.npz"))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["missing.mkv", "text.mkv", "truncated.mkv"])
def test_separate_leaks_no_credentials(make_url, name):
    with warnings.catch_warnings(action="error"), pytest.raises((ValueError, Warning)) as caught:
        list(rs.video.separate(make_url(name)))
    text = "".join(traceback.format_exception(caught.value))
    assert name in text and "hunter2" not in text


@pytest.mark.parametrize(
    ("address", "expected"),
    [
        ("days/a@b?.mp4", "days/a@b?.mp4"),
        ("http://bob:secret@host:81/a.mkv?key=secret#secret", "http://host:81/a.mkv"),
        ("rtsp://bob:se@cret@[::1]:554", "rtsp://[::1]:554"),
        ("http://host/live/bob/secret/7.ts", "http://host/.../7.ts"),
        ("rtmp://host/live/secret", "rtmp://host/..."),
        ("rtsp://host/user=bob_password=secret_channel=1.sdp", "rtsp://host/..."),
        ("rtsp://bob:12/34@host/live", "rtsp://..."),
        ("rtsp://bob:se?cret@host/live", "rtsp://..."),
        ("srt://host:9000?passphrase=secret", "srt://host:9000"),
    ],
)
def test_printed_form(address, expected):
    assert str(InputAddress(address)) == expected
    assert repr(InputAddress(address)) == f"InputAddress({expected!r})"
    assert InputAddress(address).get_unredacted() == address
