---
apiVersion: gpufleet.io/v1
kind: GpuVm
metadata: {name: box, namespace: team, uid: 5f0c1d2e-3a4b-4c5d-8e6f-708192a3b4c5}
spec:
  user: sam
  submitted: 1798765200.5
  secret: vm-box-0a1b2c3d
  setup: 0d6e4079e36703ebd37c00722f5891d28b0e2811dc114b129215123adcce3605
  hostKey: ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIHRoaXMgaXMgYSBtYWRlLXVwIGtleSBmb3IgYSB0ZXN0
  options:
    gpu: "2"
    disk: 100G
    ssh_keys: [ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIHRoaXMgaXMgYSBtYWRlLXVwIGtleSBmb3IgYSB0ZXN0]
  rental: {number: 2, seconds: 28800, asked: 1798768800.5, stop: false}
status:
  state: running
  message: ""
  disk: gpu-1
  ended: 1
  keptUntil: 1801359000.5
  attempt: {rental: 2, node: gpu-1, lent: true, since: 1798768801.5, started: 1798768860, pod: virt-launcher-box-abcde}
---
apiVersion: v1
kind: Secret
metadata:
  name: vm-box-0a1b2c3d
  namespace: team
  labels: {gpufleet.io/vm-secrets: "1"}
  annotations: {gpufleet.io/used: "1798765200"}
data: {userdata: I2Nsb3VkLWNvbmZpZwo=, password: MDAwMC0wMDAwLTAwMDAtMDAwMA==}
