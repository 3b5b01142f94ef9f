"""A stand-in for NVIDIA's device plugin, with two GPUs. It needs grpcio.

Its messages are those of the kubelet's API v1beta1, and are few enough to be written out by hand.
"""

import re
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc

FOLDER = Path("/var/lib/kubelet/device-plugins")
GPUS = [b"GPU-aaaa", b"GPU-bbbb"]


def field(number: int, value: bytes) -> bytes:
    assert len(value) < 128, "its length must fit one byte"
    return bytes([number << 3 | 2, len(value)]) + value


def list_and_watch(*_: object) -> Iterator[bytes]:
    yield b"".join(field(1, field(1, gpu) + field(2, b"Healthy")) for gpu in GPUS)
    threading.Event().wait()


def allocate(request: bytes, _: object) -> bytes:
    """The kubelet asks for one container at a time."""
    chosen = b",".join(re.findall(rb"GPU-[a-z]{4}", request))
    return field(1, field(1, field(1, b"NVIDIA_VISIBLE_DEVICES") + field(2, chosen)))


def main() -> None:
    # The kubelet empties the folder as it starts.
    while not (FOLDER / "kubelet.sock").exists():
        time.sleep(0.1)
    handlers = {
        "GetDevicePluginOptions": grpc.unary_unary_rpc_method_handler(lambda *_: b""),
        "ListAndWatch": grpc.unary_stream_rpc_method_handler(list_and_watch),
        "Allocate": grpc.unary_unary_rpc_method_handler(allocate),
    }
    service = grpc.method_handlers_generic_handler("v1beta1.DevicePlugin", handlers)
    server = grpc.server(ThreadPoolExecutor(4), [service])
    server.add_insecure_port(f"unix:{FOLDER}/gpus.sock")
    server.start()
    kubelet = grpc.insecure_channel(f"unix:{FOLDER}/kubelet.sock", [("grpc.default_authority", "localhost")])
    request = field(1, b"v1beta1") + field(2, b"gpus.sock") + field(3, b"nvidia.com/gpu")
    kubelet.unary_unary("/v1beta1.Registration/Register")(request, wait_for_ready=True)
    server.wait_for_termination()


if __name__ == "__main__":
    main()
