from pkgutil import extend_path

# A checkout must also find the generated `static_ros.msg`, which lives in the colcon install space.
__path__ = extend_path(__path__, __name__)
