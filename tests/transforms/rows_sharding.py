# tests/sharding puts sharded graphs through the transforms, on four devices.
UNTRACEABLE = {"shard"}
TABLE = []
