# docs/deploying.md says what to set up before the first release.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  tag:
    runs-on: ubuntu-24.04
    timeout-minutes: 5
    steps:
      - uses: actions/checkout@v7
        with: {persist-credentials: false}
      - run: .github/release.sh check-tag "$GITHUB_REF_NAME"

  test:
    needs: tag
    uses: ./.github/workflows/test.yml

  packages:
    needs: tag
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v7
        with: {persist-credentials: false}
      - run: ./run package wheel comfyui chart
      - uses: actions/upload-artifact@v7
        with: {name: dist, path: dist, if-no-files-found: error, compression-level: 0}

  images:
    needs: [test, packages]
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    permissions: {contents: read, packages: write}
    strategy:
      fail-fast: false
      matrix:
        kind: [cpu, cuda, exporter]
    env:
      KIND: ${{ matrix.kind }}
    steps:
      - name: Make room for CUDA
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet
      - uses: actions/checkout@v7
        with: {persist-credentials: false}
      - run: .github/release.sh image "$KIND" "ghcr.io/$GITHUB_REPOSITORY"
      - run: |
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          docker push --all-tags "ghcr.io/${GITHUB_REPOSITORY,,}"
        env:
          TOKEN: ${{ github.token }}

  chart:
    needs: images
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    permissions: {packages: write}
    steps:
      - uses: actions/download-artifact@v8
        with: {name: dist, path: dist}
      - run: |
          helm registry login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          helm push dist/*.tgz "oci://ghcr.io/${GITHUB_REPOSITORY_OWNER,,}/charts"
        env:
          TOKEN: ${{ github.token }}

  # PyPI never takes a version twice, so it comes after everything that may fail to build.
  wheels:
    needs: images
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    environment: pypi
    permissions: {id-token: write}
    steps:
      - uses: actions/download-artifact@v8
        with: {name: dist, path: dist}
      - run: mkdir wheels && mv dist/*.whl wheels
      - uses: pypa/gh-action-pypi-publish@release/v1
        with: {packages-dir: wheels, skip-existing: true}

  nodes:
    needs: wheels
    if: vars.COMFY_PUBLISHER != ''
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    environment: comfy-registry
    steps:
      - uses: actions/checkout@v7
        with: {persist-credentials: false}
      - run: .github/release.sh nodes "$RUNNER_TEMP" "$PUBLISHER" "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY"
        env:
          PUBLISHER: ${{ vars.COMFY_PUBLISHER }}
      - run: pipx run --spec 'comfy-cli==1.23.*' comfy --skip-prompt node publish --token "$TOKEN"
        working-directory: ${{ runner.temp }}/ComfyUI-boxserve
        env:
          TOKEN: ${{ secrets.COMFY_REGISTRY_TOKEN }}
          DO_NOT_TRACK: 1

  announce:
    needs: [chart, wheels]
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    permissions: {contents: write}
    steps:
      - uses: actions/download-artifact@v8
        with: {name: dist, path: dist}
      - run: gh release create "$GITHUB_REF_NAME" dist/* --repo "$GITHUB_REPOSITORY" --verify-tag --generate-notes
        env:
          GH_TOKEN: ${{ github.token }}
