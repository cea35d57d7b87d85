apiVersion: v1
kind: Namespace
metadata:
  annotations:
    gpufleet.io/pool-settings: '{"limits": {"memory": "1Ti", "pods": "500"}, "open": ["192.168.1.20/32", "team-b"], "version": 1}'
    gpufleet.io/pool-version: '1'
  labels:
    gpufleet.io/pool: team-a
    pod-security.kubernetes.io/enforce: baseline
    pod-security.kubernetes.io/warn: baseline
  name: team-a
