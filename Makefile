# make demo    set up .venv and run the demo
# make test    also install the ROS wheels, build into install/, and run the linters and the tests

SHELL := /bin/bash
PYTHON ?= python3
# Extra requirements for pip, such as PIP_PINS='torch<3'
PIP_PINS ?=
# A command that the ROS tests run under, such as one that enters a network namespace.
ROS_TEST_WRAPPER ?=
PYTEST_ARGS ?=
# Such as DEMO_ARGS="--precision fp32"
DEMO_ARGS ?=

VENV := $(CURDIR)/.venv
export PATH := $(VENV)/bin:$(PATH)

.PHONY: demo test lint test-library test-ros build

demo: .venv/demo.stamp
	static-ros demo $(DEMO_ARGS)

test: lint test-library test-ros

lint: .venv/test.stamp
	ruff check .
	ruff format --check .
	mypy
	lint-imports

test-library: .venv/test.stamp
	python -m pytest --ignore test/ros $(PYTEST_ARGS)

# The import comes first because the ROS tests would skip themselves without it.
test-ros: build
	source install/setup.bash && python -c 'import rclpy, static_ros.msg' && \
		$(ROS_TEST_WRAPPER) python -m pytest test/ros $(PYTEST_ARGS)

build: .venv/test.stamp
	AMENT_PREFIX_PATH="$(VENV)" colcon build --paths . test/ros/tf2_msgs --cmake-args -DCMAKE_INSTALL_MESSAGE=NEVER

# Ubuntu 22.04's pip installs nothing from a pyproject.toml.
.venv/pyvenv.cfg:
	$(PYTHON) -m venv .venv
	.venv/bin/pip install --upgrade pip

.venv/demo.stamp: pyproject.toml | .venv/pyvenv.cfg
	.venv/bin/pip install --editable . $(PIP_PINS)
	touch $@

# The ROS wheels name include folders of the machine that built them.
.venv/test.stamp: pyproject.toml test/requirements-ros.txt | .venv/pyvenv.cfg
	.venv/bin/pip install --editable '.[bench,dev,train]' --requirement test/requirements-ros.txt $(PIP_PINS)
	sed -i -E 's#/opt/python/[^";]*;?##g' .venv/share/*/cmake/*generator_pyExport.cmake
	touch $@
