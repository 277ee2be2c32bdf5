# A KubeShare 1 manifest, unchanged. It gets a Pod of the same name.
apiVersion: kubeshare.nthu/v1
kind: SharePod
metadata:
  name: from-kubeshare
  annotations:
    kubeshare/gpu_request: "0.5"
    kubeshare/gpu_limit: "0.6"
    kubeshare/gpu_mem: "1073741824"  # bytes
spec:
  containers:
    - name: main
      image: nvidia/cuda:12.4.1-base-ubuntu22.04
      command: [sleep, infinity]
