# The smallest use: one pod with a share of a card. Only gpu_mem is required.
apiVersion: v1
kind: Pod
metadata:
  name: notebook
  annotations:
    cardshare/gpu_mem: 2Gi         # a hard cap on GPU memory
    cardshare/gpu_request: "0.25"  # at least this part of the card's time
    cardshare/gpu_limit: "0.6"     # at most this, even on an idle card
spec:
  containers:
    - name: main
      image: nvidia/cuda:12.4.1-base-ubuntu22.04
      command: [sh, -c, "nvidia-smi && sleep infinity"]
