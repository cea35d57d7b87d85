---
# Every credential that reaches a lent machine, and so its owner, with all that RBAC lets it do: verbs, then things.
# The machine runs tenants' pods with volumes, and lends a card to VMs. The cluster has the GPU Operator.

# What any account may do. The others leave these out.
anyone:
  create:
    - selfsubjectaccessreviews.authorization.k8s.io
    - selfsubjectreviews.authentication.k8s.io
    - selfsubjectrulesreviews.authorization.k8s.io
  get:
    - /.well-known/openid-configuration
    - /.well-known/openid-configuration/
    - /api
    - /api/*
    - /apis
    - /apis/*
    - /healthz
    - /livez
    - /openapi
    - /openapi/*
    - /openid/v1/jwks
    - /openid/v1/jwks/
    - /readyz
    - /version
    - /version/
  get list: [guestfs.subresources.kubevirt.io, kubevirts.kubevirt.io, version.subresources.kubevirt.io]
  get list watch:
    - virtualmachineclusterinstancetypes.instancetype.kubevirt.io
    - virtualmachineclusterpreferences.instancetype.kubevirt.io

team:default: {}
kube-system:gpufleet-volume-helper: {}

# Kubernetes also gives a kubelet its own Node and pods, and what those pods use. Of that, only Secrets are listed.
node:NAME:
  get:
    - secrets kubevirt-virt-handler-migration-client-certs in kubevirt
    - secrets kubevirt-virt-handler-server-certs in kubevirt
    - secrets kubevirt-virt-handler-vsock-client-certs in kubevirt
  get list watch: [configmaps gpufleet-sharing in gpufleet-system, gpureservations.gpufleet.io]
  list watch: [clustercidrs.networking.k8s.io]

k3s-controller:
  get list watch: [endpoints, endpointslices.discovery.k8s.io, nodes, pods]
  list watch: [clustercidrs.networking.k8s.io, namespaces, networkpolicies.networking.k8s.io]
  # Admission narrows this to flannel's annotations.
  patch: [nodes/status]

kube-proxy:
  create patch update: [events, events.events.k8s.io]
  get list watch: [nodes]
  list watch: [endpoints, endpointslices.discovery.k8s.io, servicecidrs.networking.k8s.io, services]

# KubeVirt's own admission narrows the writes to this node's VMs, and to KubeVirt's marks on its Node.
kubevirt:kubevirt-handler:
  create patch: [events]
  get list patch watch: [nodes]
  get list watch:
    - configmaps
    - customresourcedefinitions.apiextensions.k8s.io
    - migrationpolicies.migrations.kubevirt.io
    - plugins.plugin.kubevirt.io
  list patch watch:
    - virtualmachinebackuptrackers.backup.kubevirt.io
    - virtualmachinebackuptrackers/status.backup.kubevirt.io
  list update watch: [virtualmachineinstances.kubevirt.io]
  watch: [kubevirts.kubevirt.io]

# The files that hold a key or a token. docs/operate/security.md says what gpufleet's own can do.
files:
  holds:
    - /etc/gpufleet/machine.key
    - /etc/gpufleet/tunnel/host_key
    - /etc/gpufleet/tunnel/key
    - /etc/rancher/k3s/token # The bootstrap token, which is dead.
    - /etc/ssh/ssh_host_ed25519_key
    - /var/lib/rancher/k3s/agent/client-k3s-controller.key
    - /var/lib/rancher/k3s/agent/client-kube-proxy.key
    - /var/lib/rancher/k3s/agent/client-kubelet.key
    - /var/lib/rancher/k3s/agent/serving-kubelet.key
    - a pod's kube-api-access
    - a pod's kubevirt-virt-handler-migration-client-certs
    - a pod's kubevirt-virt-handler-server-certs
    - a pod's kubevirt-virt-handler-vsock-client-certs
