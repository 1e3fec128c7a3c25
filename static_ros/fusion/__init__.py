"""The scale filter, the depth filter, and the measurements that update them."""
