"""Gives each worker of a Dask cluster a pool, and runs tasks on them."""

import os

import distributed
import distributed.utils
import weir

LIMIT = 64 << 20
LOOPBACK = "127.0.0.1"

# Dask finds its own address by opening a socket to a public one. Workers import this file too.
distributed.utils._get_ip = lambda *arguments, **keywords: LOOPBACK


class PoolPlugin(distributed.WorkerPlugin):
    def setup(self, worker):
        weir.set_current_resource(weir.DevicePool(max_size=LIMIT))


def round_trip(value):
    buffer = weir.Buffer(1 << 20)
    buffer.fill(value)
    return set(buffer.to_bytes())


def client_in_this_process():
    """For the manual's example."""
    return distributed.Client(
        processes=False,
        protocol="tcp://",
        n_workers=1,
        host=LOOPBACK,
        dashboard_address=f"{LOOPBACK}:0",
        worker_dashboard_address=f"{LOOPBACK}:0",
    )


def main():
    with (
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=2,
            host=LOOPBACK,
            dashboard_address=f"{LOOPBACK}:0",
            worker_dashboard_address=f"{LOOPBACK}:0",
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        client.register_plugin(PoolPlugin())
        for worker in client.nthreads():
            tasks = client.map(round_trip, range(8), workers=[worker], pure=False)
            assert client.gather(tasks) == [{value} for value in range(8)]
        assert isinstance(client.submit(weir.Buffer, LIMIT + 1).exception(), weir.OutOfMemoryError)
        assert len(set(client.run(os.getpid).values())) == 2
        for pool in client.run(lambda: weir.current_pool().statistics()).values():
            assert (pool.live_bytes, pool.max_size) == (0, LIMIT)
            assert pool.peak_live_bytes >= 1 << 20
    print("finished")


if __name__ == "__main__":
    main()
