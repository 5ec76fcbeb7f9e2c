name: Release

on:
  push:
    tags: ["v*"]
  # Started by hand, it builds and tests everything, and publishes nothing.
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  test:
    uses: ./.github/workflows/test.yml

  build:
    strategy:
      matrix:
        include:
          - runner: ubuntu-24.04
            targets: x86_64-unknown-linux-musl x86_64-pc-windows-gnu
            parts: linux man wheel npm crate windows
            ways: linux wheel npm cargo-git pip-git npm-git
          - runner: ubuntu-24.04-arm
            targets: aarch64-unknown-linux-musl
            parts: linux wheel npm
            ways: linux wheel npm
          - runner: macos-15
            targets: x86_64-apple-darwin
            parts: macos wheel npm
            ways: wheel npm
          - runner: macos-15-intel
            parts: wheel npm
            ways: wheel npm
          - runner: windows-2025
            parts: wheel npm
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
          fetch-depth: 0 # The installs from a git URL clone this checkout.
      - name: Check that the tag names this version
        if: github.event_name == 'push'
        run: grep -x "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - uses: actions/setup-node@v5
        with:
          node-version: 22
      - if: matrix.targets
        run: rustup target add ${{ matrix.targets }}
      - run: scripts/release ${{ matrix.parts }}
      - if: matrix.ways
        run: scripts/test-release ${{ matrix.ways }}
      - name: Check that the packages load
        if: runner.os == 'Windows'
        run: |
          cd "$RUNNER_TEMP"
          pip install "$(cygpath "$GITHUB_WORKSPACE")"/target/dist/*.whl
          npm install --prefix . "$(cygpath "$GITHUB_WORKSPACE")"/target/dist/*.tgz
          python -c 'from action_journal import Journal; Journal()'
          node -e 'require("action-journal").Journal.open()'
          journal verify
          npx journal verify
      - uses: actions/upload-artifact@v6
        with:
          name: built-${{ matrix.runner }}
          path: target/dist

  collect:
    needs: build
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v7
        with:
          pattern: built-*
          path: target/built
      - run: scripts/release-merge-npm target/built/*/*.tgz
      - run: cp target/built/*/*.{crate,tar.gz,whl,zip} target/dist
      - run: scripts/release sums
      - run: scripts/test-release linux npm
      - uses: actions/upload-artifact@v6
        with:
          name: dist
          path: target/dist

  # Each place has a job of its own, so that one that fails can be run again alone.
  github:
    if: github.event_name == 'push'
    needs: [test, collect]
    runs-on: ubuntu-24.04
    environment: release
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v7
        with:
          name: dist
          path: dist
      - run: gh release create "$GITHUB_REF_NAME" dist/* --repo "$GITHUB_REPOSITORY" --verify-tag --notes "See CHANGELOG.md."
        env:
          GH_TOKEN: ${{ github.token }}

  crates-io:
    if: github.event_name == 'push'
    needs: [test, collect]
    runs-on: ubuntu-24.04
    environment: release
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      # The build job has verified the crate, so no dependency's build script runs beside the token.
      - run: cargo publish --locked --no-verify --package action-journal
        env:
          CARGO_REGISTRY_TOKEN: ${{ secrets.CARGO_REGISTRY_TOKEN }}

  pypi:
    if: github.event_name == 'push'
    needs: [test, collect]
    runs-on: ubuntu-24.04
    environment: release
    permissions:
      id-token: write
    steps:
      - uses: actions/download-artifact@v7
        with:
          name: dist
          path: dist
      - run: mkdir wheels && mv dist/*.whl wheels
      - uses: pypa/gh-action-pypi-publish@release/v1
        with:
          packages-dir: wheels

  npm:
    if: github.event_name == 'push'
    needs: [test, collect]
    runs-on: ubuntu-24.04
    environment: release
    steps:
      - uses: actions/download-artifact@v7
        with:
          name: dist
          path: dist
      - uses: actions/setup-node@v5
        with:
          node-version: 22
          registry-url: https://registry.npmjs.org
      - run: npm publish ./dist/*.tgz
        env:
          NODE_AUTH_TOKEN: ${{ secrets.NPM_TOKEN }}
