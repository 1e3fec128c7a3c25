<?xml version="1.0"?>
<!-- Only `make build` builds this. In a workspace, colcon does not look for packages inside a package. -->
<package format="3">
  <name>tf2_msgs</name>
  <version>0.0.0</version>
  <description>TF's message for the tests, whose ROS wheels lack it</description>
  <maintainer email="maintainers@example.invalid">static_ros maintainers</maintainer>
  <license>Apache-2.0</license>

  <buildtool_depend>ament_cmake</buildtool_depend>
  <buildtool_depend>rosidl_default_generators</buildtool_depend>
  <depend>geometry_msgs</depend>
  <member_of_group>rosidl_interface_packages</member_of_group>

  <export>
    <build_type>ament_cmake</build_type>
  </export>
</package>
