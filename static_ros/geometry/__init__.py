"""Rigid transforms, planes, normals and point clouds."""
