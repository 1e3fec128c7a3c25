"""Selects the backend and precision, and falls back to the next candidate when one fails."""

from importlib.util import find_spec

from static_ros.camera import Size
from static_ros.errors import InputError, StaticRosError
from static_ros.runtime.backend import BackendError, Progress, describe_error
from static_ros.runtime.cuda import has_gpu, is_jetson
from static_ros.runtime.factory import BackendFactory
from static_ros.runtime.graph import GraphSource, format_size
from static_ros.runtime.openvino_backend import OpenVinoFactory, prefers_int8
from static_ros.runtime.session import Session, SessionBackend
from static_ros.runtime.tensorrt_backend import TENSORRT_FACTORIES
from static_ros.runtime.tensorrt_builder import TENSORRT_MODULES
from static_ros.runtime.torch_factory import TorchFactory, torch_may_have_cuda

BACKENDS = ("auto", "tensorrt", "openvino", "torch")
PRECISIONS = ("auto", "int8", "fp16", "fp32")


def find_backend_factories(backend: str, precision: str, source: GraphSource, threads: int = 0) -> list[BackendFactory]:
    """The installed factories that match the request, in order of preference. Imports neither torch nor TensorRT."""
    for setting, value, choices in (("backend", backend, BACKENDS), ("precision", precision, PRECISIONS)):
        if value not in choices:
            raise InputError(f"{setting} must be one of {', '.join(choices)}, not {value!r}")
    if backend == "torch" and not source.supports_torch:
        raise InputError("the torch backend needs a checkpoint, and the model is an exported directory")
    if backend == "tensorrt" and not has_gpu():
        raise BackendError("the tensorrt backend needs an NVIDIA GPU, and none was found: check `nvidia-smi`")

    def is_requested(name: str, *modules: str) -> bool:
        """A backend requested by name is tried even if it is missing, so that its error gives the install command."""
        return backend == name or (backend == "auto" and any(map(find_spec, modules)))

    use_torch = is_requested("torch", "torch") and source.supports_torch
    use_torch_on_gpu = use_torch and has_gpu() and torch_may_have_cuda()
    # Where only a missing TensorRT or driver leaves a GPU unused, it is tried, so that `fallbacks` gives the reason.
    expects_tensorrt = backend == "auto" and (is_jetson() or (has_gpu() and not use_torch_on_gpu))
    factories: list[BackendFactory] = []
    if expects_tensorrt or (is_requested("tensorrt", *TENSORRT_MODULES) and has_gpu()):
        factories += TENSORRT_FACTORIES
    if use_torch_on_gpu:
        factories += [TorchFactory("fp16", "cuda"), TorchFactory("fp32", "cuda")]
    if is_requested("openvino", "openvino"):
        if precision == "int8" or (precision == "auto" and source.supports_int8 and prefers_int8()):
            factories.append(OpenVinoFactory("int8", threads))
        factories.append(OpenVinoFactory("fp32", threads))
    if use_torch:
        factories.append(TorchFactory("fp32", "cpu"))

    if not factories:
        raise BackendError("no backend can run this model here: pip install openvino, or TensorRT for an NVIDIA GPU")
    if matching := [factory for factory in factories if precision in ("auto", factory.precision)]:
        return matching
    available_names = ", ".join(factory.name for factory in factories)
    raise InputError(f"precision {precision} is not available with backend {backend} here, only {available_names}")


def open_backend(
    factories: list[BackendFactory], source: GraphSource, size: Size, progress: Progress
) -> tuple[SessionBackend, str, list[str]]:
    """As `open_session`, for the streaming step."""
    session, name, failures = open_session(factories, source, size, progress)
    return SessionBackend(session), name, failures


def open_session(
    factories: list[BackendFactory], source: GraphSource, size: Size, progress: Progress
) -> tuple[Session, str, list[str]]:
    """The first session that opens, its backend's name, and each distinct reason why an earlier factory failed."""
    failures: dict[str, str] = {}
    for factory in factories:
        try:
            session = factory.open_session(source, size, progress)
        except Exception as error:  # Native libraries raise anything: TensorRT a TypeError, torch a RuntimeError.
            if not is_backend_failure(error):
                raise
            if (reason := describe_error(error)) not in failures:
                failures[reason] = f"{factory.name} cannot be used: {reason}"
                if factory is not factories[-1]:
                    progress(failures[reason])
        else:
            progress(f"Running on {factory.name} at {format_size(size)}")
            return session, factory.name, list(failures.values())
    raise BackendError("\n".join(failures.values()))


def is_backend_failure(error: Exception) -> bool:
    """False for an error in the model or the cache, which would recur with every backend."""
    return isinstance(error, BackendError) or not isinstance(error, StaticRosError)
