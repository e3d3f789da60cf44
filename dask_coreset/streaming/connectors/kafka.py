"""Rows from a Kafka topic, one JSON object a message."""

from __future__ import annotations

import time
from collections.abc import Mapping
from typing import Any

from dask_coreset.core.errors import InputError
from dask_coreset.data.formats.jsonl import JsonLines
from dask_coreset.streaming.connectors.records import Record, parse_records
from dask_coreset.streaming.connectors.screen import Screen

SCHEME = "kafka://"
MESSAGES = 10_000
METADATA_SECONDS = 30
CONNECT_SECONDS = 15


class KafkaFeed:
    """Reads every partition. Offsets are committed in the stream's store, with the rows, and never to Kafka."""

    def __init__(self, url: str, screen: Screen, once: bool, config: Mapping[str, Any]) -> None:
        try:
            import confluent_kafka
        except ImportError:
            raise InputError("reading Kafka needs confluent-kafka: pip install confluent-kafka") from None
        brokers, _, self._topic = url.removeprefix(SCHEME).rstrip("/").partition("/")
        if not (brokers and self._topic):
            raise InputError(f"a Kafka source must look like {SCHEME}HOST:PORT/TOPIC; got {url!r}")
        self._kafka, self._url, self._screen, self._once = confluent_kafka, url, screen, once
        self._offsets: dict[str, int] = screen.stream.position.setdefault("kafka", {}).setdefault(self._topic, {})
        self._partitions: set[int] = set()
        self._finished: set[int] = set()
        self._look_again = 0.0
        # Messages that expired unread must not be skipped in silence.
        defaults = {"group.id": "dask-coreset", "auto.offset.reset": "error", "log_level": 2}
        fixed = {"bootstrap.servers": brokers, "enable.auto.commit": False, "enable.partition.eof": once}
        try:
            self._consumer = confluent_kafka.Consumer({**defaults, **config, **fixed})
        except confluent_kafka.KafkaException as error:
            raise InputError(f"{url}: {error.args[0].str()}") from None

    def pull(self, seconds: float) -> bool:
        if time.monotonic() >= self._look_again:
            self._assign_new_partitions()
        records: list[Record] = []
        offsets = {}
        for message in self._consumer.consume(MESSAGES, seconds):
            if message.error():
                self._note(message)
                continue
            offsets[str(message.partition())] = (message.offset() or 0) + 1
            if (value := message.value()) is not None:  # a tombstone is no record
                place = f"{self._topic}, partition {message.partition()}, offset {message.offset()}"
                records.append(Record(len(records), place, b" ".join(value.splitlines()) + b"\n"))
        if records:
            parsed = parse_records(JsonLines(spec=self._screen.stream.spec, name=self._topic), records)
            self._screen.stream.update(self._screen.records(parsed, False, {}))
        self._offsets.update(offsets)
        return not (self._once and self._finished >= self._partitions)

    def close(self) -> None:
        self._consumer.close()

    def _note(self, message: Any) -> None:
        error, codes = message.error(), self._kafka.KafkaError
        if error.code() == codes._PARTITION_EOF:
            self._finished.add(message.partition())
        elif error.code() == codes._AUTO_OFFSET_RESET:
            raise InputError(
                f"{self._url}: partition {message.partition()} no longer has offset {message.offset()}, where the "
                "stream stands; to go on without those messages, pass --kafka-option auto.offset.reset=earliest"
            )
        elif not (error.retriable() or error.code() in (codes._TRANSPORT, codes._ALL_BROKERS_DOWN)):
            raise InputError(f"{self._url}: {error.str()}")

    def _assign_new_partitions(self) -> None:
        self._look_again = time.monotonic() + METADATA_SECONDS
        try:
            topic = self._consumer.list_topics(self._topic, 2 if self._partitions else CONNECT_SECONDS)
            topic = topic.topics[self._topic]
            fault = topic.error
        except self._kafka.KafkaException as error:
            fault = error.args[0]
        if fault and not self._partitions:  # later on, the client reconnects by itself
            raise InputError(f"{self._url} cannot be read: {fault.str()}")
        if not fault and (new := sorted(set(topic.partitions) - self._partitions)):
            starts = {number: self._offsets.get(str(number), self._kafka.OFFSET_BEGINNING) for number in new}
            self._consumer.incremental_assign([self._kafka.TopicPartition(self._topic, *at) for at in starts.items()])
            self._partitions.update(new)
