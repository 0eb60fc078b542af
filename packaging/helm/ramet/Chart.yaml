apiVersion: v2
name: ramet
description: MicroVM sandboxes for AI agents, with one node on each host that has KVM
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.25.0-0"
