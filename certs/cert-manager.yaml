# A private CA for the webhook, and its serving certificate, both from cert-manager.
# With an issuer of your own, keep only the last object and change its issuerRef. The issuer must
# fill in ca.crt, which is what becomes caBundle.
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: cardshare-self-signed
  namespace: cardshare-system
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: cardshare-webhook-ca
  namespace: cardshare-system
spec:
  isCA: true
  commonName: cardshare webhook CA
  secretName: cardshare-webhook-ca
  duration: 87600h # ten years
  privateKey:
    algorithm: ECDSA
    # caBundle changes at once, but a mounted Secret only a minute later. With the same key, the
    # renewed CA still verifies the certificate that is being served meanwhile.
    rotationPolicy: Never
  issuerRef:
    name: cardshare-self-signed
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: cardshare-webhook-ca
  namespace: cardshare-system
spec:
  ca:
    secretName: cardshare-webhook-ca
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: cardshare-webhook
  namespace: cardshare-system
spec:
  secretName: cardshare-webhook-tls
  dnsNames: [cardshare-webhook.cardshare-system.svc]
  usages: [digital signature, server auth]
  duration: 2160h # 90 days, renewed after 60
  privateKey:
    algorithm: ECDSA # the API server opens many connections, and RSA handshakes are slow
    rotationPolicy: Always
  issuerRef:
    name: cardshare-webhook-ca
