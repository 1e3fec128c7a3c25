"""The STATIC network, part by part, and its stored weights."""
