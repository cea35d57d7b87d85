apiVersion: v1
kind: Namespace
metadata:
  annotations:
    gpufleet.io/pool-version: '1'
  creationTimestamp: '2026-12-25T15:51:20Z'
  labels:
    gpufleet.io/pool: team-a
    kubernetes.io/metadata.name: team-a
    pod-security.kubernetes.io/enforce: baseline
    pod-security.kubernetes.io/warn: baseline
  name: team-a
spec:
  finalizers:
  - kubernetes
status:
  phase: Active
---
apiVersion: v1
kind: Namespace
metadata:
  annotations:
    gpufleet.io/kubevirt: '{"image": "quay.io/kubevirt/virt-operator:v1.9.0", "made_namespace": true, "objects": [["apps/v1", "Deployment", "kubevirt", "virt-operator"]], "registry": "", "release": "v1.9.0", "sha256": "0000000000000000000000000000000000000000000000000000000000000000", "version": 1}'
  creationTimestamp: '2026-12-25T15:51:21Z'
  labels:
    kubernetes.io/metadata.name: kubevirt
  name: kubevirt
spec:
  finalizers:
  - kubernetes
status:
  phase: Active
---
apiVersion: v1
kind: Namespace
metadata:
  creationTimestamp: '2026-12-25T15:51:21Z'
  labels:
    gpufleet.io/gpu-operator-format: '1'
    kubernetes.io/metadata.name: gpu-operator
    pod-security.kubernetes.io/enforce: privileged
  name: gpu-operator
spec:
  finalizers:
  - kubernetes
status:
  phase: Active
---
apiVersion: v1
kind: ResourceQuota
metadata:
  creationTimestamp: '2026-12-25T15:51:20Z'
  name: gpufleet-pool
  namespace: team-a
spec:
  hard:
    requests.nvidia.com/gpu: '2'
    requests.quota.gpufleet.io/gpu: '2'
    services.loadbalancers: '0'
    services.nodeports: '0'
status:
  hard:
    requests.nvidia.com/gpu: '2'
    requests.quota.gpufleet.io/gpu: '2'
    services.loadbalancers: '0'
    services.nodeports: '0'
  used:
    requests.nvidia.com/gpu: '0'
    requests.quota.gpufleet.io/gpu: '0'
    services.loadbalancers: '0'
    services.nodeports: '0'
---
apiVersion: gpufleet.io/v1
kind: User
metadata:
  creationTimestamp: '2026-12-25T15:51:18Z'
  name: ann
  namespace: gpufleet-system
spec:
  created: '2026-12-25T15:51:18Z'
  createdBy: admin:(lab)
  keys:
    d5a423fc65:
      created: '2026-12-25T15:51:18Z'
      hash: sha256:8c62f555efb217af2de0a94530a44566c718f4d090fdd4165a6bd430a4ad25fe
      links:
        sha256:62dc158434a83b7b638422b9c1e9e257e9a59e1538ede3dd5a0c82c4fa7ea944: '2126-12-01T15:51:18Z'
      sessions:
        sha256:4669dd3a3bc24af63cf1efc43ddd3c853a8c90b206cf193a9c5bfc84df87ce6c: '2126-12-01T15:51:18Z'
  role: owner
---
apiVersion: gpufleet.io/v1
kind: RegistrationToken
metadata:
  creationTimestamp: '2026-12-25T15:51:18Z'
  name: fd741f011d
  namespace: gpufleet-system
spec:
  closed: false
  created: '2026-12-25T15:51:18Z'
  createdBy: admin:(lab)
  description: the workstation
  expires: '2026-12-26T15:51:18Z'
  grant: {}
  machineKeyHash: sha256:52286ebf0105685aee3a0cf713c05116598e1235cc8dcb77eaa046f241595078
  node: gpu-1
  owner: ann
  revoked: false
  secretHash: sha256:669898a4a91771074511011078dcc35112f11884d9096cafe55493230ff29e04
---
apiVersion: gpufleet.io/v1
kind: NodeRegistration
metadata:
  creationTimestamp: '2026-12-25T15:51:18Z'
  name: gpu-1
spec:
  created: '2026-12-25T15:51:18Z'
  hostKey: ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIBqiRvWO3nmLcnawpvvR1Y36m9otKvJSqVxiJAFZLPm6
  joinExpires: ''
  joinStarted: ''
  joinToken: ''
  lent: true
  machineKeyHash: sha256:52286ebf0105685aee3a0cf713c05116598e1235cc8dcb77eaa046f241595078
  owner: ann
  remoteAdmin: true
  removing: false
  tunnelKey: ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIBqiRvWO3nmLcnawpvvR1Y36m9otKvJSqVxiJAFZLPm6
  tunnelPort: 22000
  variables: {}
---
apiVersion: gpufleet.io/v1
kind: NameReservation
metadata:
  creationTimestamp: '2026-12-25T15:51:19Z'
  name: gpu-2
spec:
  created: '2026-12-25T15:51:19Z'
  expires: '2027-12-26T15:51:19Z'
  owner: ann
---
apiVersion: gpufleet.io/v1
kind: NodeHoldSet
metadata:
  creationTimestamp: '2026-12-25T15:51:19Z'
  name: gpu-2
spec:
  created: '2026-12-25T15:51:19Z'
  holds:
    admin:
      by: root
      holder: admin
      reason: a failing fan
      since: '2026-12-25T15:51:19Z'
  nodeUid: 7cd46675-db3a-4f51-9a36-b6b3572bc3cc
---
apiVersion: v1
kind: Node
metadata:
  annotations:
    gpufleet.io/cards: '{"version":1,"cards":[{"address":"0000:07:00.0","uuid":"GPU-27832f1b-19d8-5863-8d9a-b91d3e2b7d17","name":"NVIDIA A100-SXM4-40GB","state":"free","reason":"","pods":[],"index":0,"pci_id":"10de:20b0","subsystem_id":"10de:134f","memory_mib":null,"resource":null,"replicas":1,"mig_capable":true,"mig_enabled":true,"profiles":[{"name":"1g.5gb","slices":1,"most":7,"memory_mib":4864,"size":1,"starts":[0,1,2,3,4,5,6]},{"name":"1g.5gb+me","slices":1,"most":1,"memory_mib":4864,"size":1,"starts":[0,1,2,3,4,5,6]},{"name":"1g.10gb","slices":1,"most":4,"memory_mib":9856,"size":2,"starts":[0,2,4,6]},{"name":"2g.10gb","slices":2,"most":3,"memory_mib":9856,"size":2,"starts":[0,2,4]},{"name":"3g.20gb","slices":3,"most":2,"memory_mib":19968,"size":4,"starts":[0,4]},{"name":"4g.20gb","slices":4,"most":1,"memory_mib":19968,"size":4,"starts":[0]},{"name":"7g.40gb","slices":7,"most":1,"memory_mib":40192,"size":8,"starts":[0]}],"instances":[{"uuid":"MIG-13070000-19d8-5863-8d9a-b91d3e2b7d17","profile":"1g.5gb","start":0,"size":1,"resource":"nvidia.com/mig-1g.5gb","replicas":1,"pods":[]},{"uuid":"MIG-13080000-19d8-5863-8d9a-b91d3e2b7d17","profile":"1g.5gb","start":1,"size":1,"resource":"nvidia.com/mig-1g.5gb","replicas":1,"pods":[]},{"uuid":"MIG-13090000-19d8-5863-8d9a-b91d3e2b7d17","profile":"1g.5gb","start":2,"size":1,"resource":"nvidia.com/mig-1g.5gb","replicas":1,"pods":[]},{"uuid":"MIG-130a0000-19d8-5863-8d9a-b91d3e2b7d17","profile":"1g.5gb","start":3,"size":1,"resource":"nvidia.com/mig-1g.5gb","replicas":1,"pods":[]},{"uuid":"MIG-130b0000-19d8-5863-8d9a-b91d3e2b7d17","profile":"1g.5gb","start":4,"size":1,"resource":"nvidia.com/mig-1g.5gb","replicas":1,"pods":[]},{"uuid":"MIG-130c0000-19d8-5863-8d9a-b91d3e2b7d17","profile":"1g.5gb","start":5,"size":1,"resource":"nvidia.com/mig-1g.5gb","replicas":1,"pods":[]},{"uuid":"MIG-130d0000-19d8-5863-8d9a-b91d3e2b7d17","profile":"1g.5gb","start":6,"size":1,"resource":"nvidia.com/mig-1g.5gb","replicas":1,"pods":[]}],"reservation":null,"exclusive":false,"claimants":[]},{"address":"0000:47:00.0","uuid":"GPU-c10f1624-e72d-5060-a0df-aa0d56f11d8c","name":"NVIDIA A100-SXM4-40GB","state":"free","reason":"","pods":[],"index":1,"pci_id":"10de:20b0","subsystem_id":"10de:134f","memory_mib":40960,"resource":"nvidia.com/gpu","replicas":2,"mig_capable":true,"mig_enabled":false,"profiles":[{"name":"1g.5gb","slices":1,"most":7,"memory_mib":4864,"size":1,"starts":[0,1,2,3,4,5,6]},{"name":"1g.5gb+me","slices":1,"most":1,"memory_mib":4864,"size":1,"starts":[0,1,2,3,4,5,6]},{"name":"1g.10gb","slices":1,"most":4,"memory_mib":9856,"size":2,"starts":[0,2,4,6]},{"name":"2g.10gb","slices":2,"most":3,"memory_mib":9856,"size":2,"starts":[0,2,4]},{"name":"3g.20gb","slices":3,"most":2,"memory_mib":19968,"size":4,"starts":[0,4]},{"name":"4g.20gb","slices":4,"most":1,"memory_mib":19968,"size":4,"starts":[0]},{"name":"7g.40gb","slices":7,"most":1,"memory_mib":40192,"size":8,"starts":[0]}],"instances":[],"reservation":"CertainOne","exclusive":false,"claimants":[]},{"address":"0000:81:00.0","uuid":"GPU-e6092e18-7c6f-5913-9368-6985d50483c6","name":"NVIDIA A100-SXM4-40GB","state":"busy","reason":"its owner is using it","pods":[],"index":2,"pci_id":"10de:20b0","subsystem_id":"10de:134f","memory_mib":40960,"resource":"nvidia.com/gpu","replicas":2,"mig_capable":true,"mig_enabled":false,"profiles":[{"name":"1g.5gb","slices":1,"most":7,"memory_mib":4864,"size":1,"starts":[0,1,2,3,4,5,6]},{"name":"1g.5gb+me","slices":1,"most":1,"memory_mib":4864,"size":1,"starts":[0,1,2,3,4,5,6]},{"name":"1g.10gb","slices":1,"most":4,"memory_mib":9856,"size":2,"starts":[0,2,4,6]},{"name":"2g.10gb","slices":2,"most":3,"memory_mib":9856,"size":2,"starts":[0,2,4]},{"name":"3g.20gb","slices":3,"most":2,"memory_mib":19968,"size":4,"starts":[0,4]},{"name":"4g.20gb","slices":4,"most":1,"memory_mib":19968,"size":4,"starts":[0]},{"name":"7g.40gb","slices":7,"most":1,"memory_mib":40192,"size":8,"starts":[0]}],"instances":[],"reservation":null,"exclusive":false,"claimants":[]},{"address":"0000:c1:00.0","uuid":"GPU-687c2ee6-d993-5dfc-9656-cf85378cffda","name":"NVIDIA A100-SXM4-40GB","state":"kept","reason":"its owner has taken it back","pods":[],"index":3,"pci_id":"10de:20b0","subsystem_id":"10de:134f","memory_mib":40960,"resource":"nvidia.com/gpu","replicas":2,"mig_capable":true,"mig_enabled":false,"profiles":[{"name":"1g.5gb","slices":1,"most":7,"memory_mib":4864,"size":1,"starts":[0,1,2,3,4,5,6]},{"name":"1g.5gb+me","slices":1,"most":1,"memory_mib":4864,"size":1,"starts":[0,1,2,3,4,5,6]},{"name":"1g.10gb","slices":1,"most":4,"memory_mib":9856,"size":2,"starts":[0,2,4,6]},{"name":"2g.10gb","slices":2,"most":3,"memory_mib":9856,"size":2,"starts":[0,2,4]},{"name":"3g.20gb","slices":3,"most":2,"memory_mib":19968,"size":4,"starts":[0,4]},{"name":"4g.20gb","slices":4,"most":1,"memory_mib":19968,"size":4,"starts":[0]},{"name":"7g.40gb","slices":7,"most":1,"memory_mib":40192,"size":8,"starts":[0]}],"instances":[],"reservation":null,"exclusive":false,"claimants":[]}],"sharing":{"revision":"1","time_slicing":"time-slice-2","time_slicing_label":null,"mig":"first","mig_label":"first","mig_state":"success","mig_strategy":"mixed","problems":[]}}'
    gpufleet.io/guardian-labels: '{"version": 1, "keys": ["cuda.driver-version.full", "cuda.driver-version.major", "cuda.driver-version.minor", "cuda.driver-version.revision", "cuda.driver.major", "cuda.driver.minor", "cuda.driver.rev", "cuda.runtime-version.full", "cuda.runtime-version.major", "cuda.runtime-version.minor", "cuda.runtime.major", "cuda.runtime.minor", "gpu.compute.major", "gpu.compute.minor", "gpu.count", "gpu.family", "gpu.machine", "gpu.memory", "gpu.present", "gpu.product", "gpu.replicas", "gpu.sharing-strategy", "mig-1g.5gb.count", "mig-1g.5gb.engines.copy", "mig-1g.5gb.engines.decoder", "mig-1g.5gb.engines.encoder", "mig-1g.5gb.engines.jpeg", "mig-1g.5gb.engines.ofa", "mig-1g.5gb.memory", "mig-1g.5gb.multiprocessors", "mig-1g.5gb.product", "mig-1g.5gb.replicas", "mig-1g.5gb.sharing-strategy", "mig-1g.5gb.slices.ci", "mig-1g.5gb.slices.gi", "mig.capable", "mig.strategy", "mps.capable"]}'
    gpufleet.io/passthrough: '{"version":1,"iommu":true,"kvm":true,"cards":[{"address":"0000:21:00.0","pci_id":"10de:1ff2","mode":"nvidia","uuid":"GPU-4a85f600-f36d-59c4-8ca1-5d1498c0402c","name":"NVIDIA T400","iommu_group":14,"ok":true,"reasons":[]},{"address":"0000:61:00.0","pci_id":"10de:1ff2","mode":"vfio","uuid":"GPU-eb5eb8e3-efe1-5797-a764-82768400ed98","name":"NVIDIA T400","iommu_group":15,"ok":true,"reasons":[]}]}'
    gpufleet.io/upgrade: '{"done": false, "driver": {"branch": "620"}, "gpufleet": "0.1.0", "k3s": "v1.36.5+k3s1", "version": 1}'
    hold.gpufleet.io/owner: '{"version": 1, "by": "ann", "reason": "training", "since": "2026-12-25T15:51:19Z"}'
  creationTimestamp: '2026-12-25T15:51:19Z'
  labels:
    gpufleet.io/lent: 'true'
    gpufleet.io/owner-busy: 'true'
    node-restriction.kubernetes.io/gpufleet-taint: '1'
    nvidia.com/cuda.driver-version.full: 550.163.01
    nvidia.com/cuda.driver-version.major: '550'
    nvidia.com/cuda.driver-version.minor: '163'
    nvidia.com/cuda.driver-version.revision: '01'
    nvidia.com/cuda.driver.major: '550'
    nvidia.com/cuda.driver.minor: '163'
    nvidia.com/cuda.driver.rev: '01'
    nvidia.com/cuda.runtime-version.full: '12.4'
    nvidia.com/cuda.runtime-version.major: '12'
    nvidia.com/cuda.runtime-version.minor: '4'
    nvidia.com/cuda.runtime.major: '12'
    nvidia.com/cuda.runtime.minor: '4'
    nvidia.com/gpu.compute.major: '8'
    nvidia.com/gpu.compute.minor: '0'
    nvidia.com/gpu.count: '4'
    nvidia.com/gpu.family: ampere
    nvidia.com/gpu.machine: unknown
    nvidia.com/gpu.memory: '40960'
    nvidia.com/gpu.present: 'true'
    nvidia.com/gpu.product: NVIDIA-A100-SXM4-40GB-SHARED
    nvidia.com/gpu.replicas: '2'
    nvidia.com/gpu.sharing-strategy: time-slicing
    nvidia.com/mig-1g.5gb.count: '7'
    nvidia.com/mig-1g.5gb.engines.copy: '1'
    nvidia.com/mig-1g.5gb.engines.decoder: '0'
    nvidia.com/mig-1g.5gb.engines.encoder: '0'
    nvidia.com/mig-1g.5gb.engines.jpeg: '0'
    nvidia.com/mig-1g.5gb.engines.ofa: '0'
    nvidia.com/mig-1g.5gb.memory: '4864'
    nvidia.com/mig-1g.5gb.multiprocessors: '14'
    nvidia.com/mig-1g.5gb.product: NVIDIA-A100-SXM4-40GB-MIG-1g.5gb
    nvidia.com/mig-1g.5gb.replicas: '1'
    nvidia.com/mig-1g.5gb.sharing-strategy: none
    nvidia.com/mig-1g.5gb.slices.ci: '1'
    nvidia.com/mig-1g.5gb.slices.gi: '1'
    nvidia.com/mig.capable: 'true'
    nvidia.com/mig.config: first
    nvidia.com/mig.config.state: success
    nvidia.com/mig.strategy: mixed
    nvidia.com/mps.capable: 'false'
  name: gpu-1
spec:
  taints:
  - effect: NoSchedule
    key: nvidia.com/gpu
    value: Present
  unschedulable: true
status:
  addresses:
  - address: gpu-1
    type: Hostname
  - address: 192.0.2.11
    type: InternalIP
  allocatable:
    cpu: '64'
    memory: 512Gi
    nvidia.com/gpu: '2'
    nvidia.com/mig-1g.5gb: '7'
    pods: '110'
    quota.gpufleet.io/gpu: 1M
    reserved.gpufleet.io/certainone: '1'
  capacity:
    cpu: '64'
    memory: 512Gi
    nvidia.com/gpu: '2'
    nvidia.com/mig-1g.5gb: '7'
    pods: '110'
    quota.gpufleet.io/gpu: 1M
    reserved.gpufleet.io/certainone: '1'
  conditions:
  - lastHeartbeatTime: null
    lastTransitionTime: '2100-01-01T00:00:00Z'
    status: 'True'
    type: Ready
  daemonEndpoints:
    kubeletEndpoint:
      Port: 0
  nodeInfo:
    architecture: ''
    bootID: ''
    containerRuntimeVersion: ''
    kernelVersion: ''
    kubeProxyVersion: ''
    kubeletVersion: ''
    machineID: ''
    operatingSystem: ''
    osImage: ''
    systemUUID: ''
---
apiVersion: gpufleet.io/v1
kind: GpuReservation
metadata:
  creationTimestamp: '2026-12-25T15:51:20Z'
  name: certainone
spec:
  cards:
  - node: gpu-1
    selector: '1'
    uuid: GPU-c10f1624-e72d-5060-a0df-aa0d56f11d8c
  displayName: CertainOne
  exclusive: false
  namespaces:
  - team-a
---
apiVersion: gpufleet.io/v1
kind: Operation
metadata:
  creationTimestamp: '2026-12-25T15:51:21Z'
  name: pool.team-a.1
  namespace: gpufleet-system
spec:
  by: admin:root
  kind: pool-set
  parameters:
    quota:
      nvidia.com/gpu: 2
  subject: team-a
status:
  attempts: 1
  claim: f3839166125b8c70
  finished: '2026-12-25T15:51:21Z'
  heartbeat: '2026-12-25T15:51:21Z'
  log:
  - 15:51:21 Setting the quota.
  - 15:51:21 The pool team-a is set.
  logDropped: 0
  message: The pool team-a is set.
  started: '2026-12-25T15:51:21Z'
  state: succeeded
  step: Setting the quota
  worker: hub-1
---
apiVersion: v1
data:
  hub.json: '{"addresses": ["hub.example:8443"], "cluster": {"ca_hash": "0000000000000000000000000000000000000000000000000000000000000000", "url": "https://hub.example:6443", "version": "v1.36.5+k3s1"}, "join_minutes": 15, "pin": "sha256//83VsnoZHAFcLndsgoQdnEZDwg+7e6mtd+thjEvE6anY=", "variables": {"k3s_mirror": "https://mirror.example/k3s"}, "version": 1}'
kind: ConfigMap
metadata:
  creationTimestamp: '2026-12-25T15:51:16Z'
  name: gpufleet-hub
  namespace: gpufleet-system
---
apiVersion: v1
data:
  hub-1: '{"version": 1, "time": 1798213879, "port": 2222, "host_key": "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIBqiRvWO3nmLcnawpvvR1Y36m9otKvJSqVxiJAFZLPm6", "admin_key": "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIBqiRvWO3nmLcnawpvvR1Y36m9otKvJSqVxiJAFZLPm6", "up": ["gpu-1"]}'
kind: ConfigMap
metadata:
  creationTimestamp: '2026-12-25T15:51:19Z'
  name: gpufleet-tunnels
  namespace: gpufleet-system
---
apiVersion: v1
data:
  sharing.json: '{"default_mig": "", "default_slicing": "time-slice-2", "mig_configs": {"first": [{"devices": [0], "mig-devices": {"1g.5gb": 7}, "mig-enabled": true}]}, "mig_evict": false, "mig_strategy": "mixed", "slicing_configs": {}, "version": 1}'
kind: ConfigMap
metadata:
  annotations:
    gpufleet.io/digest: 13b92479014ff8d1185977259a565f19b3d3516f8112f553b08a192204b07cfb
  creationTimestamp: '2026-12-25T15:51:13Z'
  name: gpufleet-sharing
  namespace: gpufleet-system
---
apiVersion: v1
data:
  GPU-c10f1624-e72d-5060-a0df-aa0d56f11d8c.gpu-1: certainone
  _revision: '1'
  _version: '1'
  certainone: team-a
kind: ConfigMap
metadata:
  annotations:
    gpufleet.io/digest: 4ca5383d2b5b88aa6c2864a8b6e916ef7f1fa82444748cbea2c1d543130affb0
  creationTimestamp: '2026-12-25T15:51:14Z'
  name: gpufleet-reservations
  namespace: gpufleet-system
---
apiVersion: v1
data:
  enabled: 'true'
  version: '1'
kind: ConfigMap
metadata:
  creationTimestamp: '2026-12-25T15:51:20Z'
  name: gpufleet-taint
  namespace: gpufleet-system
---
apiVersion: v1
data:
  east: eyJjbHVzdGVyIjogeyJzZXJ2ZXIiOiAiaHR0cHM6Ly9lYXN0LmV4YW1wbGU6NjQ0MyJ9LCAidXNlciI6IHsidG9rZW4iOiAibWFkZS11cCJ9LCAidmVyc2lvbiI6IDF9
kind: Secret
metadata:
  creationTimestamp: '2026-12-25T15:51:21Z'
  name: gpufleet-clusters
  namespace: gpufleet-system
type: Opaque
