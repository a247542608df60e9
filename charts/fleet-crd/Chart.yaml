apiVersion: v2
name: fleet-crd
description: The custom resource definitions of fleet-rs
version: 0.1.0
appVersion: 0.1.0
