"""URLs, on a server of the test's own."""

import gzip
import io
import re
import threading
import traceback
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

import dask_coreset as dc

QUERY = "?expires=1&signature=SECRET%2F%3D"


@pytest.fixture
def server():
    class Handler(BaseHTTPRequestHandler):
        def log_message(self, *_):
            pass

        def do_HEAD(self):
            self.do_GET(body=False)

        def do_GET(self, body=True):
            name, _, query = self.path[1:].partition("?")
            if name not in served.files or f"?{query}" not in (served.queries or [f"?{query}"]):
                return self.send_error(404 if name not in served.files else 403)
            content, span = served.files[name], re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
            partial = span and served.ranges
            self.send_response(206 if partial else 200)
            if partial:
                start, stop = int(span[1]), min(int(span[2] or len(content)) + 1, len(content))
                self.send_header("Content-Range", f"bytes {start}-{stop - 1}/{len(content)}")
                content = content[start:stop]
            if served.lengths:
                self.send_header("Content-Length", len(content))
            self.send_header("Last-Modified", served.modified)
            self.end_headers()
            self.wfile.write(content * body)

    served = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    served.handle_error = lambda *_: None
    served.files, served.queries, served.ranges, served.lengths = {}, None, True, True
    served.modified, served.url = "Mon, 01 Jan 2024 00:00:00 GMT", f"http://127.0.0.1:{served.server_port}"
    threading.Thread(target=served.serve_forever, args=(0.01,), daemon=True).start()
    yield served
    served.shutdown()
    served.server_close()


@pytest.mark.parametrize(("ranges", "lengths"), [(True, True), (False, True), (True, False), (False, False)])
def test_signed_urls_work_on_any_server_or_the_message_is_true(fit, line, server, ranges, lengths):
    text = line(30_000).to_csv(index=False).encode()
    server.files |= {"a.csv": text, "a.csv.gz": gzip.compress(text), "a": text, "a.parquet": line(30_000).to_parquet()}
    server.queries, server.ranges, server.lengths = [QUERY], ranges, lengths
    for name in server.files:
        if name == "a.parquet" and not (ranges and lengths):
            with pytest.raises(dc.InputError, match=r"lacks Range or Content-Length.*download"):
                fit(f"{server.url}/{name}{QUERY}")
        else:
            assert fit(f"{server.url}/{name}{QUERY}").input_rows == 30_000
    with pytest.raises(dc.InputError, match=r"a\.csv: 403"):
        fit(f"{server.url}/a.csv?signature=expired")


def npy(rows):
    np.save(file := io.BytesIO(), rows.to_numpy())
    return file.getvalue()


def test_a_change_is_seen_by_last_modified_alone(fit, line, server, tmp_path):
    def change(slope):
        server.files["a.npy"], server.modified = npy(line(1000, 0, slope)), f"Mon, 01 Jan 2024 00:00:0{slope} GMT"

    change(1)
    fit(f"{server.url}/a.npy", target=1, store=tmp_path / "store")
    change(2)
    with pytest.raises(dc.StoreError, match=r"a\.npy was"):
        fit(f"{server.url}/a.npy", target=1, store=tmp_path / "store")
    with pytest.raises(dc.InputError, match=r"a\.npy has changed"):
        fit(f"{server.url}/a.npy", target=1, progress=lambda progress: progress.passes and change(3))


@pytest.mark.parametrize("form", ["http://bob:SECRET@{}/a.parquet", "http://{}/a.parquet?token=SECRET"])
def test_secrets_reach_neither_a_store_nor_a_message(fit, line, server, tmp_path, form):
    url = form.format(server.url.removeprefix("http://"))
    server.files["a.parquet"] = line(1000).to_parquet()
    for secret in ("SECRET", "SECRET2"):  # a URL that was signed again resumes
        fit(url.replace("SECRET", secret), store=tmp_path / "store")
    assert not any(b"SECRET" in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    server.files["cut.parquet"] = server.files["a.parquet"][:-9]
    absent, cut = url.replace("/a.", "/absent."), url.replace("/a.", "/cut.")
    for call in (lambda: fit(url, target="typo"), lambda: fit(absent), lambda: fit(cut), lambda: dc.load(absent)):
        with pytest.raises(dc.CoresetError, match=r"127\.0\.0\.1:\d+/\w+\.parquet") as caught:
            call()
        assert "SECRET" not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize(
    "tail", ["?rscd=attachment%3Bfilename*%3DUTF-8''a.csv&sig=SECRET", "?as=inline; name=a&sig=SECRET", "#token=SECRET"]
)
def test_no_form_of_a_token_reaches_a_store_or_a_message(fit, line, server, tmp_path, tail):
    server.files["a.csv"] = line(100).to_csv(index=False).encode()
    fit(f"{server.url}/a.csv{tail}", store=tmp_path)
    assert not [file for file in tmp_path.rglob("*") if file.is_file() and b"SECRET" in file.read_bytes()]
    with pytest.raises(dc.InputError, match=r"gone\.csv: 404") as raised:
        fit(f"{server.url}/gone.csv{tail}")
    assert "SECRET" not in str(raised.value)
