apiVersion: v2
name: fleet
description: The fleet-rs controller, for the hub cluster. Install the fleet-crd chart first.
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.29.0-0"
