cmake_minimum_required(VERSION 3.16)
project(static_ros)

find_package(ament_cmake REQUIRED)
find_package(ament_cmake_python REQUIRED)
find_package(rosidl_default_generators REQUIRED)
find_package(std_msgs REQUIRED)

rosidl_generate_interfaces(${PROJECT_NAME} msg/DepthStats.msg DEPENDENCIES std_msgs)

# Jazzy exports NumPy's include directory, which CMake refuses when it lies in a .venv inside this checkout.
set(python_target ${PROJECT_NAME}__rosidl_generator_py)
if(TARGET ${python_target})
  get_target_property(includes ${python_target} INTERFACE_INCLUDE_DIRECTORIES)
endif()
if(includes)
  set_target_properties(${python_target} PROPERTIES INTERFACE_INCLUDE_DIRECTORIES "$<BUILD_INTERFACE:${includes}>")
endif()

# rosidl has already made a Python package of this name, with its own __init__.py, so
# ament_python_install_package would clash. The modules go in beside the generated ones.
ament_get_python_install_dir(python_dir)
file(GLOB_RECURSE package_files CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} static_ros/*)
list(FILTER package_files EXCLUDE REGEX "__pycache__|^static_ros/__init__\\.py$")
foreach(file ${package_files})
  get_filename_component(directory ${file} DIRECTORY)
  install(FILES ${file} DESTINATION ${python_dir}/${directory})
endforeach()

foreach(executable depth_node player viewer)
  configure_file(resource/executable.in ${PROJECT_BINARY_DIR}/executables/${executable} @ONLY)
  install(PROGRAMS ${PROJECT_BINARY_DIR}/executables/${executable} DESTINATION lib/${PROJECT_NAME})
endforeach()
install(PROGRAMS examples/nearest_obstacle.py DESTINATION lib/${PROJECT_NAME})

file(GLOB config_files CONFIGURE_DEPENDS config/*.xml config/*.yaml)
install(FILES ${config_files} DESTINATION share/${PROJECT_NAME}/config)
install(FILES launch/depth.launch.py DESTINATION share/${PROJECT_NAME}/launch)
install(FILES resource/depth.rviz DESTINATION share/${PROJECT_NAME}/resource)

if(BUILD_TESTING)
  find_package(ament_cmake_pytest REQUIRED)
  ament_add_pytest_test(node test/ros TIMEOUT 1200)
endif()

ament_export_dependencies(rosidl_default_runtime)
ament_package()
