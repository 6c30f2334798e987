"""The gRPC stub of boxserve.v1. gRPC's own generator ties its output to recent grpcio releases."""

from typing import Any

from . import detection_pb2


class DetectionServiceStub:
    """The service's methods on a `grpc.Channel` or a `grpc.aio.Channel`."""

    def __init__(self, channel: Any) -> None:
        def bind(kind: Any, method: str) -> Any:
            return kind(
                f"/boxserve.v1.DetectionService/{method}",
                request_serializer=getattr(detection_pb2, f"{method}Request").SerializeToString,
                response_deserializer=getattr(detection_pb2, f"{method}Response").FromString,
            )

        self.Detect = bind(channel.unary_unary, "Detect")
        self.DetectStream = bind(channel.stream_stream, "DetectStream")
        self.Track = bind(channel.stream_stream, "Track")
        self.ListModels = bind(channel.unary_unary, "ListModels")
        self.GetModel = bind(channel.unary_unary, "GetModel")
        self.ListDevices = bind(channel.unary_unary, "ListDevices")
