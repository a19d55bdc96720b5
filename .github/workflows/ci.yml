name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  readme:
    name: README commands on ${{ matrix.os }}
    strategy:
      fail-fast: false
      matrix:
        # macos-15-intel has no Numba wheel, so it runs the reference back end.
        os: [ubuntu-latest, ubuntu-24.04-arm, windows-latest, macos-latest, macos-15-intel]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version-file: .python-version
      - run: pip install .
      - name: Check that the kernels are in use
        if: matrix.os != 'macos-15-intel'
        run: python -P -c "from tinygrad_cnn import backends; assert backends.has_cpu_kernels()"
      - run: tinygrad-cnn train --epochs 1
      - run: tinygrad-cnn predict data/samples
      - run: tinygrad-cnn graph -o graph.png
      - run: pip install -e ".[test]"
      - run: pytest

  all-checks:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version-file: .python-version
      - run: .ci/run
