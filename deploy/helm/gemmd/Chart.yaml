apiVersion: v2
name: gemmd
description: A daemon that multiplies matrices on an NVIDIA GPU, over gRPC
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.27.0-0"
