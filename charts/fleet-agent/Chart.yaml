apiVersion: v2
name: fleet-agent
description: The fleet-rs agent, for a cluster that joins a hub with a registration token.
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.29.0-0"
