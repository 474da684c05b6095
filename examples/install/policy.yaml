# Against the real index, the whole policy is:  --allow @pypi
network:
  allow:
    - {host: index.example, ports: [8443], address: 127.0.0.1, methods: [GET, HEAD]}
