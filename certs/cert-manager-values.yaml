# The chart's values that go with cert-manager.yaml.
webhook:
  tls:
    secretName: cardshare-webhook-tls
    certManagerCertificate: cardshare-webhook
