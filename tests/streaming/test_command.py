import json
import multiprocessing
import random
import signal
import subprocess
import sys
import time
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import dask_coreset as dc
from dask_coreset.cli import main
from dask_coreset.data import DataSpec
from dask_coreset.streaming.connectors import FolderFeed, PipeFeed, Rejects, Screen
from dask_coreset.streaming.connectors.records import Records

OPTIONS = ["--problem", "logistic", "--target", "label", "--size", "50", "--store", "store", "-o", "out.parquet"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in").mkdir()
    return tmp_path / "in"


@pytest.fixture
def screen():
    return Screen(dc.Stream("logistic", 1000, target="label"), Rejects("out.parquet.rejects.jsonl", {}))


@pytest.fixture
def kafka():
    """librdkafka's mock cluster, on loopback: a function that sends messages, and the topic's URL."""
    producer = pytest.importorskip("confluent_kafka").Producer({"test.mock.num.brokers": 1, "log_level": 2})
    (broker,) = producer.list_topics(timeout=30).brokers.values()
    assert broker.host == "127.0.0.1"

    def produce(messages):
        for number, message in enumerate(messages):
            producer.produce("rows", message, partition=number % 4)
        assert producer.flush(30) == 0

    return produce, f"kafka://{broker.host}:{broker.port}/rows"


@pytest.fixture
def launch():
    started = []

    def launch(source, *more, **popen):
        line = [sys.executable, "-m", "dask_coreset", "stream", source, *OPTIONS, "--settle", "0.05", "-q", *more]
        started.append(subprocess.Popen(line, stdout=subprocess.DEVNULL, **popen))
        return started[-1]

    yield launch
    for process in started:
        process.kill()
        process.wait()


@pytest.fixture
def fork():
    """Like `launch`, but the libraries are loaded only once."""
    context, started = multiprocessing.get_context("forkserver"), []
    context.set_forkserver_preload(["dask_coreset.streaming.connectors"])

    def fork(source, *more):
        line = ["stream", source, *OPTIONS, "--settle", "0.05", "-q", *more]
        started.append(context.Process(target=exec, args=(f"from dask_coreset.cli import main; main({line})", {})))
        started[-1].start()
        return started[-1]

    yield fork
    for process in started:
        process.kill()
        process.join()


def run(source, *more, code=0):
    result = CliRunner().invoke(main, ["stream", source, *OPTIONS, "--once", "--settle", "0.01", *more])
    assert result.exit_code == code, (result.output, result.exception)
    return result.output


def rejected():
    with open("out.parquet.rejects.jsonl") as file:
        return [json.loads(line) for line in file]


def weight():
    return pytest.approx(dc.load("out.parquet").weights.sum())


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def pipe(screen, text, resume=False):
    with open("piped", "w+b") as file:
        file.write(text)
        file.seek(0)
        feed = PipeFeed(file.fileno(), screen, resume)
        while feed.pull(1):
            pass
    return screen.stream.coreset().to_frame()


def test_malformed_csv_records_are_set_aside_with_reasons(screen):
    text = (
        '\ufeffa;city;label\r\n1;"x;\r\ny";0\r\n2;x\r\noops;x;1\r\n3;x;\r\n\r\ninf;x;1\r\n4;"x;1\r\n5;NA;1\r\n'
        "a;city;label\r\n6;x;maybe\r\nNA;x;0\r\n"
    ).encode() + b"7;\xff;1\r\n8;x;1"
    frame = pipe(screen, text)

    np.testing.assert_array_equal(frame["a"], [1, 5, np.nan, 8])
    assert frame["city"].fillna("").tolist() == ["x;\r\ny", "NA", "x", "x"]
    assert "city (missing)" in screen.stream.coreset().encoding.feature_names
    assert frame["label"].tolist() == [0, 1, 0, 1]
    reasons = {int(line["where"].split()[-1]): line["reason"] for line in rejected()}
    expected = {4: "2 values", 5: "'oops'", 6: "missing", 8: "infinite", 9: "never closed", 12: "'maybe'", 14: "text"}
    assert reasons.keys() == expected.keys() and all(word in reasons[line] for line, word in expected.items())


def test_malformed_json_records_are_set_aside(screen):
    good = [{"a": 1, "city": "x", "label": "no"}, {"label": "yes", "a": 2.5, "city": "y"}, {"label": "no"}]
    pipe(screen, "\n".join(map(json.dumps, [*good, {"other": 1}])).encode())
    bad = ["{", "[1]", '{"a": [1], "label": "no"}', '{"a": "x", "label": "no"}', '{"a": 1, "z": 1, "label": "no"}']
    for line in [*bad, '{"a": "3", "city": 5, "label": "yes"}']:
        frame = pipe(screen, b'{"label": null}\n' + line.encode())

    np.testing.assert_array_equal(frame["a"], [1, 2.5, np.nan, 3])
    assert frame["city"].fillna("").tolist() == ["x", "y", "", "5"]
    assert [line["record"] for line in rejected() if "null" not in line["record"]] == ['{"other": 1}', *bad]


def test_text_may_be_cut_anywhere():
    text = 'a,b\n1,"é\n""x"""\n2,y\n3,z'.encode()
    records = Records("text", DataSpec())
    parsed = [records.feed(byte, not byte) for byte in [*(bytes([byte]) for byte in text), b""]]
    assert [cell for part in parsed if part for cell in part.table["b"].to_pylist()] == ['é\n"x"', "y", "z"]


def test_standard_input_resumes_only_when_told_to(screen, frames):
    lines = frames(30).to_csv(index=False).encode().splitlines(keepends=True)
    pipe(screen, b"".join(lines[:21]))
    assert len(pipe(screen, b"".join(lines), resume=True)) == 30
    assert len(pipe(screen, b"".join(lines))) == 60


def test_a_folder_of_mixed_and_faulty_files_counts_each_good_row_once(folder, frames):
    frames(300).to_parquet(folder / "1.parquet")
    frames(200, 1).to_csv(folder / "2.csv", index=False, sep=";", decimal=",")
    (folder / "3.csv").write_text("Export;;;\n" + frames(99, 2).to_csv(index=False, sep=";", decimal=",") + "1;2\n")
    frames(100, 3).to_json(folder / "4.jsonl.gz", orient="records", lines=True)
    frames(3, 4).assign(a=[1, np.inf, 2]).to_parquet(folder / "5.parquet")
    (folder / "6.parquet").write_bytes(b"PAR1 cut short")
    for ignored in ("7.csv.tmp", ".8.csv", "README.md"):
        frames(10).to_csv(folder / ignored, index=False)

    assert "3, listed in" in run("in")
    assert weight() == 701
    assert [line["where"].split("/")[-1] for line in rejected()] == ["3.csv, line 102", "5.parquet", "6.parquet"]

    frames(50, 5).to_parquet(folder / "6.parquet")
    frames(5, 6).to_csv(folder / "2.csv", mode="a", index=False, header=False, sep=";", decimal=",")
    frames(300, 7).to_parquet(folder / "1.parquet")
    (folder / "3.csv").touch()
    run("in")
    assert weight() == 756
    assert ["changed after it had been read" in line["reason"] for line in rejected()[3:]] == [True]

    with dc.Stream("logistic", 50, store="store") as stream:
        stream.forget("4.jsonl.gz")
    run("in")
    assert weight() == 656


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells whether a file is open")
def test_a_file_that_is_being_written_is_not_read(folder, screen, frames):
    text = frames(100).to_csv(index=False)
    with closing(FolderFeed("in", screen, once=True, settle=0.01)) as feed:
        with open(folder / "slow.csv", "w") as file:
            file.write(text[: text.index("\n", 500) + 1])
            file.flush()
            assert all(feed.pull(0.02) for _ in range(6)) and screen.stream.rows == 0
            file.write(text[text.index("\n", 500) + 1 :])
        while feed.pull(0.02):
            pass

    assert screen.stream.rows == 100


def test_mistakes_are_named_and_can_be_mended(folder, frames):
    assert "not a folder" in run("absent", code=2)
    assert "inside the input" in run("in", "--rejects", "in/rejects.jsonl", code=2)
    assert "needs --timestamp" in run("in", "--window", "7d", code=2)
    frames(10).to_csv(folder / "1.csv", index=False)
    assert "has no column 'lable'" in run("in", "--target", "lable", "--size", "7", code=2)
    run("in")
    assert weight() == 10


def test_kafka_goes_on_from_the_offsets_in_the_store(kafka, frames):
    produce, url = kafka
    produce([*map(json.dumps, frames(400).to_dict("records")), b"\xff", None])
    run(url)
    produce(map(json.dumps, frames(100, 1).to_dict("records")))
    run(url)

    assert weight() == 500 and len(rejected()) == 1
    assert "cannot be read" in run(url.replace("rows", "absent"), code=2)


@pytest.mark.slow
def test_the_output_is_replaced_as_rows_come_and_sigterm_stops_cleanly(launch, frames, tmp_path):
    process = launch("-", "--interval", "0.1", stdin=subprocess.PIPE)
    for number in range(3):
        process.stdin.write(frames(200, number).to_csv(index=False, header=not number).encode())
        process.stdin.flush()
        wait_for(lambda: (tmp_path / "out.parquet").exists() and weight() == 200 * (number + 1))  # noqa: B023
    process.send_signal(signal.SIGTERM)

    assert process.wait(60) == 0
    process.stdin.close()
    with dc.Stream("logistic", 50, store="store") as stream:
        assert stream.rows == 600


@pytest.mark.slow
@pytest.mark.parametrize("source", ["folder", "kafka"])
def test_twenty_kills_lose_and_repeat_nothing(source, request, fork, folder, frames, tmp_path):
    produce, url = request.getfixturevalue("kafka") if source == "kafka" else (None, "in")
    sent, chance = [], random.Random(0)

    def feed():
        batch = frames(1000, len(sent)).round(3)
        if produce:
            produce([*map(json.dumps, batch.to_dict("records")), b"broken"])
        else:
            (folder / f"{len(sent)}.csv").write_text(batch.to_csv(index=False) + "broken\n")
        sent.append(batch)

    def commit():
        return (tmp_path / "store/zarr.json").read_text() if (tmp_path / "store/zarr.json").exists() else None

    for _ in range(20):
        for _ in range(4):
            feed()
        before, process = commit(), fork(url, "--interval", "0.01")
        wait_for(lambda: commit() != before or not process.is_alive())  # noqa: B023
        time.sleep(chance.uniform(0, 0.6))
        assert process.is_alive()
        process.kill()
        process.join()
    (process := fork(url, "--once")).join(120)
    assert process.exitcode == 0

    coreset, rows = dc.load("out.parquet"), pd.concat(sent)
    np.testing.assert_allclose(np.bincount(coreset.y, coreset.weights), np.bincount(rows["label"]), rtol=1e-9)
    assert len(rejected()) == len(sent)
