"""The lifecycle node of one camera. It owns the topics, the parameters and the pipeline."""

import time
from collections.abc import Collection
from typing import Any

from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus
from rcl_interfaces.msg import SetParametersResult
from rclpy.clock import Clock, ClockType
from rclpy.lifecycle import LifecycleNode, LifecycleState, TransitionCallbackReturn
from rclpy.parameter import Parameter
from sensor_msgs.msg import CameraInfo
from std_srvs.srv import Trigger

from static_ros.errors import InputError, StaticRosError
from static_ros.estimator import DepthEstimator
from static_ros.node.calibration import Calibration
from static_ros.node.diagnostics import INPUT_TIMEOUT_S, Diagnostics
from static_ros.node.launch_config import format_error
from static_ros.node.messages import list_image_types
from static_ros.node.model_cache import ModelCache
from static_ros.node.outputs import Publishers
from static_ros.node.parameters import declare_parameters, validate_settings
from static_ros.node.pipeline import CameraPipeline, FrameContext
from static_ros.node.sensor_inputs import SensorInputs
from static_ros.node.settings import NodeSettings
from static_ros.node.subscription import AdaptiveSubscription
from static_ros.node.transport import get_profile_path, get_profile_variable

NODE_NAME = "depth_node"
QOS_MATCH_PERIOD_S = 0.2
DISCOVERY_PERIOD_S = 0.5
REPORT_PERIOD_S = 1.0


class DepthNode(LifecycleNode):
    """`sibling_names` are the fully qualified names of the process's other camera nodes."""

    def __init__(
        self,
        models: ModelCache,
        cli_args: list[str] | None = None,
        parameter_overrides: list[Parameter] | None = None,
        sibling_names: Collection[str] = (),
    ) -> None:
        super().__init__(
            NODE_NAME,
            cli_args=cli_args,
            parameter_overrides=parameter_overrides,
            automatically_declare_parameters_from_overrides=True,
        )
        self._settings = declare_parameters(self, NodeSettings, sibling_names)
        self._models = models
        self._estimator: DepthEstimator | None = None
        self._sensors: SensorInputs | None = None
        self._info_subscription: AdaptiveSubscription | None = None
        self._image_subscription: AdaptiveSubscription | None = None
        self._reset_count = 0
        self._image_topic = self.resolve_topic_name("image")
        self._calibration = Calibration(self._image_topic, self.resolve_topic_name("camera_info"))
        self._calibration.load_file(self._settings.camera_file)
        self._diagnostics = Diagnostics(self.get_logger())
        self._pipeline = CameraPipeline(Publishers(self), self._calibration, self._diagnostics)
        self._diagnostics_publisher = self.create_publisher(DiagnosticArray, "/diagnostics", 10)
        self.create_service(Trigger, "~/reset", self._on_reset)
        self.add_on_set_parameters_callback(self._on_parameters)
        steady_clock = Clock(clock_type=ClockType.STEADY_TIME)  # These timers also run while a simulation is paused.
        self.create_timer(QOS_MATCH_PERIOD_S, self._match_camera_qos, clock=steady_clock)
        self.create_timer(DISCOVERY_PERIOD_S, self._update_sensor_subscriptions, clock=steady_clock)
        self.create_timer(REPORT_PERIOD_S, self._publish_diagnostics, clock=steady_clock)

        if self._settings.autostart:
            for transition in (self.trigger_configure, self.trigger_activate):
                if transition() != TransitionCallbackReturn.SUCCESS:
                    raise StaticRosError(f"{self.get_fully_qualified_name()} could not start")

    def on_configure(self, state: LifecycleState) -> TransitionCallbackReturn:
        try:
            self._estimator = self._models.acquire_estimator(self._settings, self._on_progress)
        except Exception as error:  # rclpy would discard it without logging.
            self.get_logger().error(f"Cannot create the estimator: {error}")
            return TransitionCallbackReturn.FAILURE
        self._diagnostics.set_value("model", self._settings.model)
        return super().on_configure(state)

    def on_activate(self, state: LifecycleState) -> TransitionCallbackReturn:
        self._diagnostics.restart_timeout()
        try:
            self._sensors = SensorInputs(self, self._settings, self._diagnostics)
            self._info_subscription = AdaptiveSubscription(
                self, "camera_info", [CameraInfo], self._calibration.add_camera_info, accept_latched=True
            )
            self._image_subscription = AdaptiveSubscription(
                self, "image", list_image_types(self._image_topic), self._on_image, self._on_images_lost
            )
        except Exception as error:
            self.get_logger().error(f"Cannot subscribe: {error}")
            self._close_subscriptions()
            return TransitionCallbackReturn.FAILURE
        return super().on_activate(state)

    def on_deactivate(self, state: LifecycleState) -> TransitionCallbackReturn:
        self._close_subscriptions()
        self._pipeline.image_input.mark_packet_loss()
        return super().on_deactivate(state)

    def on_cleanup(self, state: LifecycleState) -> TransitionCallbackReturn:
        self._estimator = None
        self._models.release_estimator(self._on_progress)
        self._calibration.reset()
        self._reset_count += 1
        return super().on_cleanup(state)

    def on_shutdown(self, state: LifecycleState) -> TransitionCallbackReturn:
        self.on_deactivate(state)
        self.on_cleanup(state)
        return super().on_shutdown(state)

    def destroy_node(self) -> None:
        self._pipeline.stop()
        super().destroy_node()
        # rclpy keeps this alive, and with it the DDS participant, whose shared memory would outlast the process.
        self._state_machine.destroy_when_not_in_use()

    def _close_subscriptions(self) -> None:
        for subscription in (self._image_subscription, self._info_subscription, self._sensors):
            if subscription:
                subscription.close()
        self._image_subscription = self._info_subscription = self._sensors = None

    def _match_camera_qos(self) -> None:
        for subscription in filter(None, (self._image_subscription, self._info_subscription)):
            subscription.match_publisher_qos()

    def _update_sensor_subscriptions(self) -> None:
        if self._sensors:
            self._sensors.update_subscriptions()

    def _on_image(self, message: Any) -> None:
        self._diagnostics.record_arrival()
        if self._estimator and self._sensors:
            context = FrameContext(
                self._estimator, self._sensors, self._settings, self._reset_count, time.perf_counter()
            )
            self._pipeline.submit_image(message, context)

    def _on_images_lost(self, frame_count: int) -> None:
        self._pipeline.image_input.mark_packet_loss()
        self._diagnostics.increment_count("lost", frame_count)
        self._diagnostics.warn(
            f"Frames on {self._image_topic} are lost on the way. Publish them reliably, or start the camera with "
            f"{get_profile_variable()}={get_profile_path()}"
        )

    def _on_progress(self, text: str) -> None:
        self._diagnostics.activity = text
        self.get_logger().info(text)

    def _on_reset(self, request: Trigger.Request, response: Trigger.Response) -> Trigger.Response:
        self.get_logger().info("Resetting the stream's state")
        self._reset_count += 1
        response.success, response.message = True, "the state is cleared before the next image is processed"
        return response

    def _on_parameters(self, changes: list[Parameter]) -> SetParametersResult:
        """Validate and apply in one callback, because Humble has no post-set callback."""
        values = {change.name: change.value for change in changes}
        try:
            for name in values:
                if name.startswith("qos_overrides."):
                    raise InputError("QoS overrides are read only at start")
                if name in NodeSettings.CONFIGURE_PARAMETERS and self._estimator:
                    raise InputError(f"{name} changes only while the node is unconfigured: deactivate and clean up")
            settings = validate_settings(NodeSettings, self._settings.model_dump() | values)
            if "camera_file" in values:
                self._calibration.load_file(settings.camera_file)
        except StaticRosError as error:
            return SetParametersResult(successful=False, reason=format_error(error))
        except Exception as error:  # An exception would stop the executor.
            return SetParametersResult(successful=False, reason=f"{type(error).__name__}: {error}")
        self._settings = settings
        return SetParametersResult(successful=True)

    def _publish_diagnostics(self) -> None:
        elapsed_s = self._diagnostics.time_since_last_image_s
        if self._image_subscription and elapsed_s >= INPUT_TIMEOUT_S:
            reason = self._image_subscription.diagnose_timeout()
            self._diagnostics.warn(f"No image on {self._image_topic} for {elapsed_s:.0f} s: {reason}")
        estimator = self._estimator
        backend, fallbacks = (estimator.backend_name, estimator.fallbacks) if estimator else ("", [])
        status = self._diagnostics.make_status(
            f"{self.get_fully_qualified_name().lstrip('/')}: depth", backend, fallbacks
        )
        if not self._image_subscription:
            status.level, status.message = DiagnosticStatus.WARN, "Not active"
        report = DiagnosticArray(status=[status])
        report.header.stamp = self.get_clock().now().to_msg()
        self._diagnostics_publisher.publish(report)
