"""Where `dask-coreset stream` gets its rows: a watched folder, standard input or Kafka."""

from dask_coreset.streaming.connectors.folder import FolderFeed
from dask_coreset.streaming.connectors.kafka import KafkaFeed
from dask_coreset.streaming.connectors.piped import PipeFeed
from dask_coreset.streaming.connectors.rejects import Rejects
from dask_coreset.streaming.connectors.screen import Screen
from dask_coreset.streaming.connectors.service import Feed, follow

__all__ = ["Feed", "FolderFeed", "KafkaFeed", "PipeFeed", "Rejects", "Screen", "follow"]
