# SPDX-License-Identifier: BSD-2-Clause
# The oldest C library that via supports, which is RHEL 8's.
c_stdlib: [sysroot]
c_stdlib_version: ["2.28"]
