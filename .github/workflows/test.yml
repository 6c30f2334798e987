name: Test

on:
  push:
    branches: ["**"]
  pull_request:
  workflow_call:

permissions:
  contents: read

concurrency:
  group: test-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 150
    # .ci/run installs Debian's packages, as root.
    container:
      image: buildpack-deps:bookworm
      options: --init
      volumes: ["/usr/local/lib/android:/unused/android", "/usr/share/dotnet:/unused/dotnet"]
    env:
      BOXSERVE_CACHE_DIR: /var/cache/boxserve
      # The third-party weights and photos may not be published, so their tests skip.
      BOXSERVE_TEST_DATA: none
    steps:
      - name: Make room for CUDA
        run: find /unused -mindepth 2 -delete
      - uses: actions/checkout@v7
        with: {persist-credentials: false}
      - name: Trust the checkout, which the runner's user owns
        run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - uses: actions/cache@v6
        with:
          path: /var/cache/boxserve/ccache
          key: ccache-${{ github.sha }}
          restore-keys: ccache-
      - run: bash .ci/run

  image:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v7
        with: {persist-credentials: false}
      - run: .github/release.sh image cpu boxserve
