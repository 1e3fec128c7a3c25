"""Counts the kernels in one step of the network. Each costs a launch on a GPU, and a thread barrier on a CPU."""

from static_ros.camera import Size
from static_ros.runtime.backend import Progress
from static_ros.runtime.graph import GraphSource
from static_ros.runtime.openvino_backend import create_config, get_core
from static_ros.runtime.tensorrt_backend import TENSORRT_FACTORIES, TensorRtSession


def count_kernels(source: GraphSource, size: Size, backend_name: str, progress: Progress) -> tuple[str, int]:
    """The backend that was counted, and its count: the given TensorRT engine, or else OpenVINO in FP32."""
    for factory in TENSORRT_FACTORIES:
        if factory.name == backend_name:
            session = factory.open_session(source, size, progress)
            assert isinstance(session, TensorRtSession)
            return factory.name, session.count_kernels()
    path = source.get_graph(size, progress).get_onnx_path("fp32")
    request = get_core().compile_model(path, "CPU", create_config(1) | {"PERF_COUNT": True}).create_infer_request()
    for tensor in request.input_tensors:
        tensor.data[...] = 1
    request.infer()
    return "openvino-fp32", sum(node.status.name == "EXECUTED" for node in request.profiling_info)
