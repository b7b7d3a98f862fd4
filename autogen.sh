#!/bin/sh
# SPDX-License-Identifier: BSD-2-Clause
# Generates ./configure in a git checkout. A release tarball already has it.
set -e
cd "$(dirname "$0")"
mkdir -p m4
exec autoreconf --install
