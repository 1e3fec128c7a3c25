import codecs
from types import SimpleNamespace

import numpy as np
import pytest
from harness import FakeCamera, read_pixels
from lifecycle_msgs.msg import Transition
from lifecycle_msgs.srv import ChangeState, GetState
from rcl_interfaces.srv import DescribeParameters, GetParameters

from static_ros.errors import InputError
from static_ros.node.parameter_files import validate_parameter_namespace
from static_ros.node.settings import NodeSettings


def change_state(harness, label):
    return harness.call_service("change_state", ChangeState, transition=Transition(label=label)).success


def get_state(harness):
    return harness.call_service("get_state", GetState).current_state.label


def test_lifecycle(harness):
    node = harness.start_node(autostart=False, model="missing.safetensors")
    depths, camera = harness.subscribe("depth/image"), FakeCamera(harness)
    assert get_state(harness) == "unconfigured"
    assert not change_state(harness, "configure")
    assert "missing.safetensors" in node.log

    for _ in range(2):
        assert harness.set_parameters(model=str(harness.weights)).successful
        assert change_state(harness, "configure") and change_state(harness, "activate")
        camera.connect(depths)
        assert change_state(harness, "deactivate")
        harness.wait_for_status(lambda status, _: status.message == "Not active", camera.send)
        assert not depths
        assert change_state(harness, "cleanup")
    assert change_state(harness, "shutdown")
    assert get_state(harness) == "finalized"


def test_invalid_transition_leaves_node_running(harness):
    node = harness.start_node()
    client = harness.node.create_client(ChangeState, "depth_node/change_state")
    harness.wait_until(client.service_is_ready)
    future = client.call_async(ChangeState.Request(transition=Transition(id=Transition.TRANSITION_CONFIGURE)))
    harness.wait_until(lambda: future.done() or "[ERROR]" in node.log)
    assert get_state(harness) == "active"


def test_parameters_are_described_checked_and_live(harness):
    harness.start_node()
    descriptors = harness.call_service(
        "describe_parameters", DescribeParameters, names=list(NodeSettings.model_fields)
    ).descriptors
    for descriptor, field in zip(descriptors, NodeSettings.model_fields.values(), strict=True):
        assert descriptor.description
        assert bool(descriptor.integer_range or descriptor.floating_point_range) == (
            field.annotation in (int, float, float | None)
        )

    nested = harness.directory / "nested.yaml"
    nested.write_text("[" * 2000 + "]" * 2000)
    rejections = [
        ({"temporal": "smooth"}, "carried, pair, off"),
        ({"cloud_stride": 0}, "range"),
        ({"cloud_stride": 1.5}, "integer"),
        ({"cloud_max_range": float("nan")}, "cloud_max_range"),
        ({"cloud_min_range": 30}, "less than cloud_max_range"),
        ({"hfov": 1.2}, "degrees"),
        ({"camera_height": True}, "not a boolean"),
        ({"camera_pitch": "steep"}, "camera_pitch cannot be"),
        ({"robot_height": 0.01}, "robot_height (0.01)"),
        ({"camera_file": "~calib/cam.yaml"}, "~calib/cam.yaml"),
        ({"camera_file": str(nested)}, "nested.yaml"),
        ({"camera_file": "nowhere.yaml"}, "nowhere.yaml"),
        ({"backend": "torch"}, "unconfigured"),
    ]
    for values, reason in rejections:
        result = harness.set_parameters(**values)
        assert not result.successful and reason in result.reason, values

    message_lists = [harness.subscribe(topic) for topic in ("depth/image", "depth/points", "depth/stats")]
    assert harness.set_parameters(depth_encoding="16UC1", output_size=80, cloud_stride=4, temporal=False).successful
    camera = FakeCamera(harness)
    depth, cloud, stats = camera.send_until_received(*message_lists)
    np.testing.assert_array_equal(read_pixels(depth), np.full((60, 80), 2500))
    assert (cloud.width, stats.temporal) == (20 * 15, "off")
    assert harness.set_parameters(cloud_max_range=2).successful
    assert camera.process_frame(message_lists[1]).width == 0


def test_parameter_file_with_bom_crlf_and_loose_types(harness):
    lines = ["/**:", "  ros__parameters:", "    temporal: off", "    hfov: 90", "    output_size: 80.0"]
    lines += ["    camera_hieght: 0.3  # mètres"]
    path = harness.directory / "saved.yaml"
    path.write_bytes(codecs.BOM_UTF8 + "\r\n".join(lines).encode())
    node = harness.start_node(files=[path])
    temporal, hfov, size = harness.call_service(
        "get_parameters", GetParameters, names=["temporal", "hfov", "output_size"]
    ).values
    assert (temporal.string_value, hfov.double_value, size.integer_value) == ("off", 90.0, 80)
    assert "Did you mean camera_height?" in node.log


def validate_file(directory, text, sibling_names=(), **received):
    """Returns the warnings, for a node /front/depth_node that ROS has given `received`."""
    warnings = []
    node = SimpleNamespace(
        get_name=lambda: "depth_node",
        get_fully_qualified_name=lambda: "/front/depth_node",
        get_logger=lambda: SimpleNamespace(warning=warnings.append),
    )
    (directory / "given.yaml").write_text(text.replace("P:", "ros__parameters:"))
    validate_parameter_namespace(
        ["--params-file", str(directory / "given.yaml")], node, NodeSettings.model_fields, received, sibling_names
    )
    return warnings


@pytest.mark.parametrize(
    "text",
    [
        "depth_node: {P: {camera_height: 0.6}}",
        "/rear: {depth_node: {P: {camera_height: 0.6, use_sim_time: true}}}",
        "static_ros: {P: {camera_height: 0.6}}",
        "{/**: {P: {use_sim_time: true}}, amcl: {P: {alpha1: 0.2}}, /depth_node: {P: {camera_height: 0.6}}}",
    ],
)
def test_a_parameter_file_for_another_namespace_is_refused(tmp_path, text):
    with pytest.raises(InputError, match="but this node is /front/depth_node"):
        validate_file(tmp_path, text, use_sim_time=True)


def test_parameter_files_that_are_shared_with_other_nodes(tmp_path):
    two = "{/front/depth_node: {P: {hfov: 70}}, /rear/depth_node: {P: {camera_height: 0.6}}}"
    assert not validate_file(tmp_path, two, hfov=70)
    assert not validate_file(tmp_path, "{manager: {P: {autostart: true}}, amcl: {P: {alpha1: 0.2}}}")
    (warning,) = validate_file(tmp_path, two.replace("/front/depth_node", "/**"), hfov=70)
    assert "/rear/depth_node" in warning


def test_sections_for_other_cameras_of_the_process_are_accepted(tmp_path):
    text = "/rear/depth_node: {P: {camera_height: 0.6}}"
    assert not validate_file(tmp_path, text, sibling_names=["/rear/depth_node"])


def test_a_node_in_a_namespace_refuses_the_file_of_the_root(harness):
    path = harness.directory / "root.yaml"
    path.write_text("/depth_node:\n  ros__parameters:\n    camera_height: 0.6\n")
    node = harness.start_node(files=[path])
    assert node.wait_for_exit() == 1
    assert f"this node is {harness.namespace}/depth_node" in node.log


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ({"camera_height": 0.0, "camera_pitch": 0.0}, {"pitch": 0}),
        ({"camera_height": "0.6", "camera_pitch": "auto"}, {"height": 0.6}),
        ({"camera_height": 0.6, "camera_pitch": 0}, {"height": 0.6, "pitch": 0}),
        ({"camera_pitch": 8, "camera_roll": 0}, {"pitch": 8, "roll": 0}),
    ],
)
def test_mount_overrides_follow_parameters(values, expected):
    assert NodeSettings(**values).mount_overrides == expected


@pytest.mark.parametrize(
    ("parameters", "expected_message"),
    [
        ({"size": 9}, "size cannot be 9"),
        ({"model": "missing.safetensors"}, "missing.safetensors"),
        ({"camera_file": "missing.yaml"}, "missing.yaml"),
        ({"image_mask": "missing.png"}, "missing.png"),
        ({"prior_model": "/missing/prior.onnx"}, "prior.onnx"),
        ({"lidar": "depth/points"}, "that same depth"),
    ],
)
def test_startup_error_exits_with_reason(harness, parameters, expected_message):
    node = harness.start_node("depth_node", **parameters)
    assert node.wait_for_exit() == 1
    assert expected_message in node.log and "Traceback" not in node.log
