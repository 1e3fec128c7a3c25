"""Exact depth of boxes on a floor. The world's x is right, y is down, z is ahead, and its floor is y = 0."""

import numpy as np

from static_ros.camera import Camera

CAMERA = Camera.from_hfov(280, 224, 65)


def box(x, z, width, height, length=None, base=0.0):
    """Its front face is centred on `x` at `z`."""
    return np.array([(x - width / 2, -base - height, z), (x + width / 2, -base, z + (length or width))])


WALL = box(0, 4, 40, 3, 0.1)
FURNITURE = [WALL, box(-0.7, 2, 0.6, 1.2), box(0.9, 2.8, 0.8, 1.0)]


def world_from_optical(mount):
    left = np.cross([0, 0, 1], mount.down)
    right = -left / np.linalg.norm(left)
    return np.array([right, mount.down, np.cross(right, mount.down)])


def in_world(points, mount):
    return points @ world_from_optical(mount).T - (0, mount.height, 0)


def depth_of(boxes, mount, camera=CAMERA):
    """Also which box each pixel shows: -1 for the floor and the sky."""
    rays = np.tensordot(world_from_optical(mount), camera.rays(), (1, 2)) + 1e-12
    depth = np.where(rays[1] > 0, mount.height / rays[1], np.inf)
    owner = np.full(depth.shape, -1)
    for index, corners in enumerate(boxes):
        crossings = (corners + np.array([0, mount.height, 0]))[..., None, None] / rays
        enters, leaves = crossings.min(0).max(0), crossings.max(0).min(0)
        hit = (enters > 0) & (enters < leaves) & (enters < depth)
        depth[hit], owner[hit] = enters[hit], index
    return depth.astype(np.float32), owner
