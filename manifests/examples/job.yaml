# Batch work on spare time. With no gpu_request it books memory only, and that comes back
# when the pod ends.
apiVersion: batch/v1
kind: Job
metadata:
  name: batch
spec:
  template:
    metadata:
      annotations:
        cardshare/gpu_mem: 1536Mi  # or 1.5Gi; a bare 1.5 would be bytes, and is refused
        cardshare/gpu_limit: 50%   # the same as "0.5" and 500m
    spec:
      restartPolicy: Never
      containers:
        - name: work
          image: nvidia/cuda:12.4.1-base-ubuntu22.04
          command: [nvidia-smi]
