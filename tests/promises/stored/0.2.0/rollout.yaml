---
apiVersion: v1
kind: Node
metadata:
  name: gpu-1
spec:
  taints:
    - {effect: PreferNoSchedule, key: gpufleet.io/awaits-rollout, value: "1"}
