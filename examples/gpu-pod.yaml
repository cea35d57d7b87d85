---
# Asks for one card, and prints the card that it was given:
#
#   kubectl apply -f examples/gpu-pod.yaml
#   kubectl wait pod/gpu-pod --for=jsonpath='{.status.phase}'=Succeeded --timeout=5m
#   kubectl logs gpu-pod
#
# The node mounts nvidia-smi and the driver's libraries into the container, so any glibc image will do.
apiVersion: v1
kind: Pod
metadata:
  name: gpu-pod
spec:
  restartPolicy: Never
  containers:
    - name: main
      image: docker.io/library/debian:13-slim
      command: [nvidia-smi, -L]
      resources:
        limits:
          nvidia.com/gpu: 1
      volumeMounts:
        - {name: shm, mountPath: /dev/shm}
  # Shared memory, up to the pod's memory limit. The usual 64 MB are too few for a data loader.
  volumes:
    - {name: shm, emptyDir: {medium: Memory}}
