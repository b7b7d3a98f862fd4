# SPDX-License-Identifier: BSD-2-Clause
# One non-recursive makefile. Each folder adds to the lists below in its Makefile.include.

ACLOCAL_AMFLAGS = -I m4
ARFLAGS = cr
AM_CPPFLAGS = -D_GNU_SOURCE -include config.h \
	-I$(srcdir)/include -I$(srcdir)/prov -I$(srcdir)/prov/via $(FABRIC_CFLAGS) $(CRYPTO_CFLAGS)
AM_CFLAGS = $(VIA_CFLAGS)

provider_sources =
unit_sources =
unit_ldflags =
bin_PROGRAMS =
noinst_PROGRAMS =
check_PROGRAMS =
noinst_LTLIBRARIES = libvia.la
dist_man_MANS =
CLEANFILES =
TESTS =
EXTRA_DIST = .clang-format .clang-tidy CHANGELOG.md CONTRIBUTING.md LICENSE autogen.sh \
	prov/via/libvia-fi.map \
	debian/changelog debian/control debian/copyright debian/rules debian/source/format \
	packaging \
	fabtests/configs fabtests/run-mpich fabtests/run-sos fabtests/run-upstream scripts docs README.md \
	tests/isolate.h tests/models tests/mpi tests/tools

rdmaincludedir = $(includedir)/rdma
rdmainclude_HEADERS = include/rdma/fi_ext_via.h
pkgconfig_DATA = libfabric-via.pc

include prov/via/base/Makefile.include
include prov/via/xtp/Makefile.include
include prov/via/link/Makefile.include
include prov/via/mmu/Makefile.include
include prov/via/device/Makefile.include
include prov/shm_ext/Makefile.include
include prov/via/core/Makefile.include
include prov/via/path/Makefile.include
include prov/via/endpoint/Makefile.include
include prov/via/ops/Makefile.include
include prov/via/ofi/Makefile.include
include tests/base/Makefile.include
include tests/xtp/Makefile.include
include tests/link/Makefile.include
include tests/shm_ext/Makefile.include
include tests/mmu/Makefile.include
include tests/ofi/Makefile.include
include tests/core/Makefile.include
include tests/ops/Makefile.include
include tests/path/Makefile.include
include tests/fuzz/Makefile.include
include tests/cost/Makefile.include
include tests/cuda/Makefile.include
include tests/reach/Makefile.include
include fabtests/Makefile.include
include mpi/Makefile.include
include tools/Makefile.include
include man/Makefile.include
include examples/Makefile.include

# The provider's objects, compiled once for the plug-in and for the tests.
libvia_la_SOURCES = $(provider_sources)
libvia_la_CFLAGS = $(AM_CFLAGS) -fvisibility=hidden $(FRAME_CFLAGS) $(LTO_CFLAGS)
libvia_la_LIBADD = $(FABRIC_LIBS) $(ATOMIC_LIBS)

# In a build tree, FI_PROVIDER_PATH is .libs. The plug-in is never unmapped (nodelete), because
# libfabric unloads providers at exit even if an endpoint, and so the helper thread, is still alive.
providerdir = $(libdir)/libfabric
provider_LTLIBRARIES = libvia-fi.la
libvia_fi_la_SOURCES =
libvia_fi_la_LIBADD = libvia.la
libvia_fi_la_LDFLAGS = -module -avoid-version -shared $(LTO_CFLAGS) $(NO_UNDEFINED_LDFLAGS) \
	$(FRAME_CFLAGS) -Wl,-z,nodelete -Wl,--version-script=$(srcdir)/prov/via/libvia-fi.map
EXTRA_libvia_fi_la_DEPENDENCIES = prov/via/libvia-fi.map

if HAVE_CRITERION
check_PROGRAMS += tests/unit
TESTS += tests/unit
tests_unit_SOURCES = $(unit_sources)
tests_unit_CPPFLAGS = $(AM_CPPFLAGS) -I$(srcdir)/tests $(CRITERION_CFLAGS)
tests_unit_LDFLAGS = -no-install $(LTO_CFLAGS) $(unit_ldflags)
tests_unit_LDADD = libvia.la $(CRITERION_LIBS) $(CRYPTO_LIBS)
endif

# libtool's description of a plug-in is of no use to libfabric.
install-data-hook:
	rm -f $(DESTDIR)$(providerdir)/libvia-fi.la $(DESTDIR)$(preloaddir)/libvia-*.la

installcheck-local:
	PKG_CONFIG_PATH=$(pkgconfigdir):$$PKG_CONFIG_PATH $(srcdir)/scripts/run-examples $(examplesdir)

uninstall-hook:
	rm -f $(DESTDIR)$(providerdir)/libvia-fi.so $(DESTDIR)$(preloaddir)/libvia-*.so
