# SPDX-License-Identifier: BSD-2-Clause
# From the top folder: rattler-build build --recipe packaging/conda --output-dir build/conda
package:
  name: libfabric-via
  version: 0.2.0

source:
  path: ../..

build:
  number: 0
  skip: not linux
  script:
    - ./autogen.sh
    - ./configure --prefix="$PREFIX" --without-criterion --disable-dependency-tracking
    - make -j"$CPU_COUNT" install noinst_PROGRAMS= noinst_SCRIPTS=

requirements:
  build:
    - ${{ compiler('c') }}
    - ${{ stdlib('c') }}
    - autoconf
    - automake
    - libtool
    - make
    - pkg-config
  host:
    # An old release, so that the via command runs with any later one. This build has the headers.
    - libfabric ==1.22.0 *_2
    - libhwloc
    - openssl
    - rdma-core
  run:
    - isa-l
    - libfabric >=1.22
    - openssl
  # via accepts several versions of each, so it leaves the choice to the MPI.
  ignore_run_exports:
    from_package:
      - libfabric
      - libhwloc
      - openssl
      - rdma-core

tests:
  - script:
      - via --version
      - via run printenv FI_PROVIDER_PATH | grep -F "$PREFIX/lib/libfabric"
      - via perf --help

about:
  license: BSD-2-Clause
  license_file: LICENSE
  summary: libfabric provider for shared memory and plain Ethernet
