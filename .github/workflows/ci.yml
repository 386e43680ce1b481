name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  quick:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v6
      - run: rustup toolchain install 1.100 --profile default && rustup default 1.100
      - run: .ci/quick

  full:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    # .ci/setup installs Debian packages. The system tests create mounts, loop devices, cgroups and namespaces.
    container:
      image: rust:1.100-bookworm
      options: --privileged --init --cgroupns=host --volume /dev:/dev
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-node@v6
        with:
          node-version: 26
      - run: apt-get update && apt-get install --yes python3-venv && rustup component add clippy rustfmt
      - run: .ci/run
