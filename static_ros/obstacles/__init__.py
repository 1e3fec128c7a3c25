"""Planner inputs from depth: obstacle points, clearing rays and a laser scan."""

from static_ros.obstacles.detector import ObstacleDetector, ObstacleFrame
from static_ros.obstacles.limits import RobotLimits
from static_ros.obstacles.scan import Scan

__all__ = ["ObstacleDetector", "ObstacleFrame", "RobotLimits", "Scan"]
