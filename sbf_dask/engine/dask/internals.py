"""Every use of Dask that its documentation does not promise. Check these at each new release."""

from contextvars import Context
from typing import Any

from distributed import Actor, BaseActorFuture, Scheduler, Worker
from distributed.deploy.spec import ProcessInterface


def call_actor(
    worker: Worker, kind: type, address: str, key: str, method: str, *arguments: object
) -> BaseActorFuture[Any]:
    """Call an actor from a worker, with no client.

    A handle that Dask delivers opens a client in the worker, makes it the default for the user's
    own tasks there, and then waits for ever on a dead peer. One made outside a task does neither.
    """
    return Context().run(lambda: getattr(Actor(kind, address, key, worker), method)(*arguments))


async def mark_closed(process: ProcessInterface) -> None:
    """dask-jobqueue leaves a cancelled job marked as running, which Dask asserts against."""
    await ProcessInterface.close(process)


class PrivateScheduler(Scheduler):
    """Opens an HTTP port only for a dashboard. Dask's own scheduler always opens one."""

    def start_http_server(
        self, routes: Any, dashboard_address: Any, *args: Any, **kwargs: Any
    ) -> None:
        if dashboard_address is not None:
            super().start_http_server(routes, dashboard_address, *args, **kwargs)


class PrivateWorker(Worker):
    """Opens no HTTP port."""

    def start_http_server(self, *args: Any, **kwargs: Any) -> None:
        pass
