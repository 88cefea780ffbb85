from contextlib import contextmanager

from distributed import Client, LocalCluster


@contextmanager
def two_workers(**environment):
    """A client of two worker processes, on loopback and without a dashboard."""
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 60, "env": environment}
    options |= {"scheduler_kwargs": {"dashboard": False, "dashboard_address": "127.0.0.1:0"}}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster, Client(cluster) as client:
        yield client
