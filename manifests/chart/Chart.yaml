apiVersion: v2
name: cardshare
description: Lets pods share NVIDIA GPUs, with a memory cap, a time share and one card for a group.
type: application
# The only source of cardshare's version. The wheel and the image's tag read this line.
version: &version 0.2.1
appVersion: *version
# The webhooks' matchConditions are stable from 1.30. The suffix admits versions like 1.31.2-eks-1.
kubeVersion: ">=1.30.0-0"
keywords: [gpu, nvidia, admission-webhook, scheduler]
