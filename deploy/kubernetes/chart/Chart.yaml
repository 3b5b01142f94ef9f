apiVersion: v2
name: ebbtide
description: A scheduler for Kubernetes that knows what computing costs
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
