#!/bin/sh
# Prints the webhook's TLS Secret, with a new key and a certificate signed by your CA.
# Run it again to renew; the webhook picks the new certificate up without a restart.
#
#   certs/own-ca.sh ca.crt ca.key | kubectl apply --server-side -f -
set -eu

if [ $# -lt 2 ] || [ $# -gt 4 ]; then
    echo "usage: $0 CA_CERTIFICATE CA_KEY [NAMESPACE (cardshare-system)] [DAYS (365)]" >&2
    exit 2
fi
ca_certificate=$1 ca_key=$2 namespace=${3:-cardshare-system} days=${4:-365}

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cat >"$work/extensions" <<END
subjectAltName = DNS:cardshare-webhook.$namespace.svc
basicConstraints = critical, CA:FALSE
keyUsage = critical, digitalSignature
extendedKeyUsage = serverAuth
authorityKeyIdentifier = keyid
END

openssl genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-256 -out "$work/tls.key"
openssl req -new -key "$work/tls.key" -subj "/CN=cardshare webhook" -out "$work/request"
openssl x509 -req -in "$work/request" -CA "$ca_certificate" -CAkey "$ca_key" -days "$days" \
    -set_serial "0x$(openssl rand -hex 16)" -extfile "$work/extensions" -out "$work/tls.crt"

cat <<END
apiVersion: v1
kind: Secret
type: kubernetes.io/tls
metadata:
  name: cardshare-webhook-tls
  namespace: $namespace
data:
  tls.crt: $(openssl base64 -A -in "$work/tls.crt")
  tls.key: $(openssl base64 -A -in "$work/tls.key")
END
