"""Dense depth, normals, the sky and the floor, derived from a partial reference."""
