---
apiVersion: v1
kind: Node
metadata:
  annotations:
    gpufleet.io/public-addresses: '{"version": 1, "addresses": ["198.51.100.1/32"]}'
  name: hub
