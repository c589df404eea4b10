"""logging_worker.py HOW PATH: a worker logs ten buffers, and never destroys its adaptor."""

import multiprocessing
import os
import sys

kept = []


def work(path):
    import weir

    kept.append(weir.LoggingAdaptor(weir.HostResource(), path))
    for _ in range(10):
        weir.Buffer(1000, kept[0])


if __name__ == "__main__":
    how, path = sys.argv[1:]
    if how == "pool":
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            pool.apply(work, (path,))
    elif how == "os.fork":
        if os.fork() == 0:
            work(path)
            os._exit(0)
        os.wait()
    else:
        worker = multiprocessing.get_context(how).Process(target=work, args=(path,))
        worker.start()
        worker.join()
