# Shares are also extended resources, so a stock ResourceQuota bounds a namespace.
# Kubernetes counts only the "requests." form of an extended resource.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: gpu-shares
spec:
  hard:
    requests.cardshare/gpu-memory: "65536"  # MiB
    requests.cardshare/gpu-compute: "4000"  # thousandths of a card's time: four cards
