"""A Ray cluster of two nodes on the loopback address. It lasts until its standard input closes."""

import sys

from ray.cluster_utils import Cluster

if __name__ == "__main__":
    small = {"num_cpus": 1, "object_store_memory": 100_000_000}
    cluster = Cluster(initialize_head=True, head_node_args=small | {"include_dashboard": False})
    cluster.add_node(**small)
    print("head", cluster.address, flush=True)
    sys.stdin.read()
    cluster.shutdown()
