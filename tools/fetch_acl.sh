#!/usr/bin/env bash
# Unpacks Debian 13's arm64 Arm Compute Library, with the C and C++ libraries that it was built
# against, into a folder. It needs apt and a Debian mirror among apt's sources, but not root.
set -euo pipefail

release=trixie
packages=(libarm-compute-dev libc6 libstdc++6 libgcc-s1)
prefix=${1:?usage: fetch_acl.sh FOLDER}

# shellcheck disable=SC2016  # Apt expands these.
mirror=${DEBIAN_MIRROR:-$(apt-get indextargets --no-release-info --format '$(REPO_URI)' |
  sed -n '\|/debian/$|{p;q}')}
: "${mirror:?apt knows no Debian mirror: set DEBIAN_MIRROR to one}"

state=$(mktemp -d)
trap 'rm -rf "$state"' EXIT
mkdir -p "$state/lists/partial" "$prefix"
touch "$state/status"
echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $release main" \
  >"$state/sources.list"
options=(-qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o Acquire::Languages=none
  -o APT::Sandbox::User="$(id -un)" -o Dir::Cache="$state" -o Dir::State="$state"
  -o Dir::State::status="$state/status" -o Dir::Etc::SourceList="$state/sources.list"
  -o Dir::Etc::SourceParts=-)

apt-get "${options[@]}" update
# The shared library's package is named after its ABI.
packages+=("$(apt-cache "${options[@]}" -q=0 depends libarm-compute-dev | grep -o 'libarm-compute[0-9]\S*')")
(cd "$state" && apt-get "${options[@]}" download "${packages[@]}")
for package in "$state"/*.deb; do
  dpkg-deb --extract "$package" "$prefix"
done
# The loader is looked for in /lib, which on Debian is a link.
ln -sfn usr/lib "$prefix/lib"
