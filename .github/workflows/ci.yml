# This has never been run on GitHub. It calls the targets of `make ci` and `make test-all`, and then packs.
name: ci
on:
  push:
    branches: [main]
    tags: ['v*']
  pull_request:
permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    # The tests are written for root on Debian 12, and make namespaces, cgroups and loop devices.
    container:
      image: golang:1.26-bookworm
      options: --privileged --cgroupns=host --init
    strategy:
      fail-fast: false
      matrix:
        target: [test, test-ci, test-race, test-slow, test-cpython, test-vm, test-kube, test-install, demo, lint]
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: git config --global --add safe.directory "$PWD"
      - if: matrix.target == 'test-kube'
        uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: /usr/local/bin/micromamba
      - run: make ${{ matrix.target }} SHORT=1

  dist:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # the version comes from the tags
          persist-credentials: false
      - uses: actions/setup-go@v5
        with:
          go-version: '1.26'
      - run: make dist
      - uses: actions/upload-artifact@v4
        with:
          name: dist
          path: dist
