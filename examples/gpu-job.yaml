---
# A batch job on one card:
#
#   kubectl apply -f examples/gpu-job.yaml
#   kubectl wait job/gpu-job --for=condition=Complete --timeout=5m
#   kubectl logs job/gpu-job
#
# An owner may take the card back at any time. The job then starts again elsewhere, and that is not counted as a failure.
apiVersion: batch/v1
kind: Job
metadata:
  name: gpu-job
spec:
  backoffLimit: 2
  ttlSecondsAfterFinished: 3600
  podFailurePolicy:
    rules:
      - action: Ignore
        onPodConditions:
          - type: DisruptionTarget
  template:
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
