"""The parts of the benchmark that could give a wrong figure in silence. tests/test_scripts.py runs it whole."""

import random
import socket
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from confluent_kafka import Producer

from benchmark import live, report, runs
from testbed import Process, delay_line, free_port, tools
from testbed.ports import is_listening


def test_the_proxy_delays_both_directions_and_keeps_every_byte(tmp_path):
    sent = random.randbytes(delay_line.WINDOW * 2)
    own, port = free_port(), free_port()
    with Process([sys.executable, delay_line.__file__, "100", f"{own}:{port}"], tmp_path / "log") as proxy:
        proxy.wait_until(lambda: is_listening(own), "the proxy to listen")
        with socket.create_server(("127.0.0.1", port)) as listener, ThreadPoolExecutor() as pool:
            client = socket.create_connection(("127.0.0.1", own), 60)
            began = time.monotonic()
            client.sendall(b"?")
            while not (server := listener.accept()[0]).recv(1):  # The look at the port may be passed on too.
                server.close()
            server.sendall(b"!")
            assert client.recv(1) == b"!"
            assert time.monotonic() - began >= 0.1
            with client, server, server.makefile("rb") as stream:
                received = pool.submit(stream.read)
                client.sendall(sent)
                client.shutdown(socket.SHUT_WR)
                assert received.result(60) == sent


@pytest.mark.parametrize(("reader", "writer"), [(40_000, 300_000), (250_000, 300_000), (400_000, 300_000)])
def test_the_search_finds_the_slower_of_reader_and_writer(reader, writer):
    def attempt(asked):
        rate = min(asked, writer)
        return live.Trial(asked, rate, 0.1 if rate <= reader else 1.5, range(0), {})

    best = live.search(attempt)
    assert (1 - live.PRECISION) * min(reader, writer) <= best.rate <= min(reader, writer)
    assert best.is_writer_bound == (writer < reader)


def test_a_partial_run_keeps_the_other_rows_of_the_page(tmp_path):
    def rates(title, seconds, *readers):
        return {title: (1000, {reader: [runs.Run(seconds)] for reader in (runs.PRODUCT, *readers)})}

    backlog = rates("Backlog", 0.01, runs.DEBEZIUM, runs.RECEIVER)
    old, new = (rates("Snapshot", seconds, runs.DEBEZIUM) for seconds in (0.5, 0.02))
    (page := tmp_path / "page").write_text(f"{report.rates(backlog | old)}\n")
    merged = report.with_earlier_rows(report.rates(new), page, ["Backlog", "Snapshot"])
    assert merged == report.rates(backlog | new)
    assert "100k cdcPublisher" in report.chart(merged)
    assert "50k Debezium" in report.chart(merged)


@pytest.mark.parametrize("keys", [[1, 2, 3, 3], [1, 3, 3]])
def test_the_check_of_a_run_notices_a_repeated_or_missing_row(kafka, db, keys):
    runs.make_topics(kafka, topics := [db.name])
    start = kafka.end_offsets(topics)
    producer = Producer(kafka.client_settings())
    for key in keys:
        producer.produce(db.name, b"row", b'{"id":%d}' % key)
    producer.flush()
    with pytest.raises(tools.BedError, match=f"{len(keys)} messages for 3 rows"):
        runs.arrival(kafka, topics, range(1, 4), start)
    kafka.delete_topics(*topics)
