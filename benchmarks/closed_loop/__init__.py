"""The closed-loop benchmark: a simulated robot steers by a model of the shipped costmap layers."""
