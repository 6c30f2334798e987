apiVersion: v2
name: boxserve
description: Serves TorchScript and ONNX face and object detectors over gRPC and HTTP
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.27.0-0"
keywords: [object-detection, inference, grpc, torchscript, onnx]
