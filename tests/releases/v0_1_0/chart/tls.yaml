# TLS, a token, and no way in but from the namespace "apps".
tls:
  secretName: boxserve-tls
token:
  secretName: boxserve-token
networkPolicy:
  enabled: true
  clients:
    - namespaceSelector:
        matchLabels: {kubernetes.io/metadata.name: apps}
