---
# All that a hub needs in a further cluster. See docs/share/capacity.md.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: gpufleet-reader
  namespace: kube-system
automountServiceAccountToken: false
---
apiVersion: v1
kind: Secret
type: kubernetes.io/service-account-token
metadata:
  name: gpufleet-reader
  namespace: kube-system
  annotations:
    kubernetes.io/service-account.name: gpufleet-reader
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpufleet-reader
rules:
  - apiGroups: [""]
    resources: [nodes, pods, resourcequotas]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: gpufleet-reader
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: gpufleet-reader
subjects:
  - kind: ServiceAccount
    name: gpufleet-reader
    namespace: kube-system
