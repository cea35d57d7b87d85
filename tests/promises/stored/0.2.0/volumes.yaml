---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: checkpoints
  namespace: nlp
  annotations:
    gpufleet.io/volume: >-
      {"version": 1, "state": "node-gone", "node": "ws", "message": "The node ws has left the cluster,
      and this claim's data is in /var/lib/rancher/k3s/storage/pvc-1f_nlp_checkpoints on its disk, unless its owner
      has deleted it. No pod can use the claim until that machine joins again under the same name."}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: gpufleet-volume-7c
  namespace: kube-system
  labels:
    gpufleet.io/volume-successor: "1"
data:
  uid: 7c
  successor: >-
    {"metadata": {"name": "pvc-1f"}, "spec": {"accessModes": ["ReadWriteOnce"], "capacity": {"storage": "1Gi"},
    "claimRef": {"namespace": "nlp", "name": "checkpoints", "uid": "1f"}, "persistentVolumeReclaimPolicy": "Delete",
    "hostPath": {"path": "/var/lib/rancher/k3s/storage/pvc-1f_nlp_checkpoints", "type": "Directory"},
    "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions":
    [{"key": "kubernetes.io/hostname", "operator": "In", "values": ["ws"]}]}]}}, "storageClassName": "local-path"}}
