#!/bin/sh
# Generates ./configure.
set -eu
cd "$(dirname "$0")"
mkdir -p config
exec autoreconf --install
