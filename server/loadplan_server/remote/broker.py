"""Celery, as both sides set it up. A message holds a try's id and nothing else."""

import os
import socket
import ssl
from typing import Any
from urllib.parse import urlsplit

from celery import Celery

TASK_NAME = "loadplan.try"
PATIENCE_S = 5
# Without these, a worker could wait for ever on a Redis that has vanished. AMQP has heartbeats.
_KEEPALIVE = {"TCP_KEEPIDLE": 15, "TCP_KEEPALIVE": 15, "TCP_KEEPINTVL": 5, "TCP_KEEPCNT": 3}


def celery_app(url: str) -> Any:
    app = Celery("loadplan", set_as_current=False, fixups=[])
    parts = urlsplit(url)
    # By default, Kombu accepts any certificate from Redis, and one for any host from RabbitMQ.
    verified = {
        "rediss": {"ssl_cert_reqs": ssl.CERT_REQUIRED, "ssl_check_hostname": True},
        "amqps": {"cert_reqs": ssl.CERT_REQUIRED, "server_hostname": parts.hostname},
    }
    keepalive = {getattr(socket, name): value for name, value in _KEEPALIVE.items() if hasattr(socket, name)}
    app.conf.update(
        # These two come before $CELERY_BROKER_URL, which may be set for another program.
        broker_read_url=url,
        broker_write_url=url,
        broker_use_ssl=verified.get(parts.scheme, False),
        accept_content=["json"],
        task_ignore_result=True,
        # The engine sends a lost message again, so the broker never has to.
        task_acks_late=False,
        broker_transport_options={
            "ack_emulation": False,
            "socket_keepalive": True,
            "socket_keepalive_options": keepalive,
        },
        worker_prefetch_multiplier=1,
        # Whoever can write to the broker must not be able to give a worker orders.
        worker_enable_remote_control=False,
        broker_connection_timeout=PATIENCE_S,
        broker_connection_retry_on_startup=True,
        broker_connection_max_retries=None,
        broker_channel_error_retry=True,
        worker_cancel_long_running_tasks_on_connection_loss=False,
        worker_enable_prefetch_count_reduction=False,
    )
    return app


class Publisher:
    """Blocks, and raises whatever the broker's client does. Not for two threads at once."""

    def __init__(self, url: str) -> None:
        self._app = celery_app(url)
        self._producer: Any = None

    def send(self, queue: str, try_id: str) -> None:
        """The least that Celery's protocol 2 asks for, at half the cost of `send_task`."""
        self._connected().publish(
            ([try_id], {}, {}),
            headers={"lang": "py", "task": TASK_NAME, "id": os.urandom(16).hex()},
            routing_key=queue,
            declare=[self._app.amqp.queues[queue]],
        )

    def count_waiting(self, queue: str) -> int:
        """Makes the queue too, if the broker has lost it."""
        declared = self._app.amqp.queues[queue].queue_declare(channel=self._connected().channel)
        return int(declared.message_count)

    def hang_up(self) -> None:
        if producer := self._producer:
            self._producer = None
            producer.connection.collect(socket_timeout=PATIENCE_S)

    def _connected(self) -> Any:
        if not self._producer:
            timeouts = ("socket_timeout", "socket_connect_timeout", "read_timeout", "write_timeout")
            options = {"max_retries": 0, **dict.fromkeys(timeouts, PATIENCE_S)}
            connection = self._app.connection_for_write(transport_options=options)
            self._producer = self._app.amqp.Producer(connection.default_channel, auto_declare=False)
        return self._producer
