"""Keep a model's notes back until `fit` has said what it understood of the data."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager


class Notes(logging.Handler):
    """Holds what the `zoo` package logs. The data's own messages, as on a download, go through."""

    def __init__(self) -> None:
        super().__init__()
        self._records: list[logging.LogRecord] = []

    def emit(self, record: logging.LogRecord) -> None:
        self._records.append(record)

    @contextmanager
    def held(self) -> Iterator[None]:
        logger = logging.getLogger("zoo")
        before, logger.propagate = logger.propagate, False
        logger.addHandler(self)
        try:
            yield
        finally:
            logger.removeHandler(self)
            logger.propagate = before

    def show(self) -> None:
        while self._records:
            logging.getLogger("zoo").callHandlers(self._records.pop(0))
