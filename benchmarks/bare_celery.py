"""A Celery application with its defaults, and one task that does nothing. $BARE_BROKER names its Redis."""

import os

from celery import Celery

app = Celery("bare", broker=os.environ["BARE_BROKER"], backend=os.environ["BARE_BROKER"])


@app.task
def nothing() -> None:
    pass
