# The token can read one repository, and change nothing.
network:
  allow:
    - {host: git.example, ports: [8443], address: 127.0.0.1, methods: [GET], paths: [/git/project.git/info/refs]}
    - {host: git.example, ports: [8443], address: 127.0.0.1, methods: [POST], paths: [/git/project.git/git-upload-pack]}
secrets:
  GIT_TOKEN: {from: "env:MOCK_TOKEN", hosts: [git.example], ttl: 2m}
