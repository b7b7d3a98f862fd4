# SPDX-License-Identifier: BSD-2-Clause
# After "make dist": rpmbuild -tb libfabric-via-*.tar.gz
Name:           libfabric-via
Version:        0.2.0
Release:        1%{?dist}
Summary:        libfabric provider for shared memory and plain Ethernet
License:        BSD-2-Clause
Source0:        %{name}-%{version}.tar.gz

BuildRequires:  gcc
BuildRequires:  make
BuildRequires:  pkgconfig(hwloc)
BuildRequires:  pkgconfig(libcrypto) >= 1.1.1
BuildRequires:  pkgconfig(libfabric) >= 1.17
BuildRequires:  pkgconfig(libibverbs)

# The provider loads these when it needs them, so rpm cannot find them by itself.
Recommends:     libisal.so.2()(64bit)
Recommends:     (libcrypto.so.3()(64bit) or libcrypto.so.1.1()(64bit))
Suggests:       libhwloc.so.15()(64bit)
Suggests:       libibverbs.so.1()(64bit)

# None of via's libraries is one to link with.
%global __provides_exclude ^libvia.*\\.so
# configure chooses the link-time optimization.
%global _lto_cflags %{nil}

%description
via reaches peers on the same host through shared memory, and all others
through raw Ethernet frames or UDP, with the whole libfabric API on both.
MPICH, Open MPI and Sandia OpenSHMEM programs run over it unmodified.

It serves only jobs that name it, as those under "via run" do.

%prep
%autosetup

%build
%configure --without-criterion --docdir=%{_docdir}/%{name}
%make_build noinst_PROGRAMS= noinst_SCRIPTS=

%install
%make_install noinst_PROGRAMS= noinst_SCRIPTS=
find %{buildroot} -name '*.la' -delete
# The package holds whatever was installed, and owns the folders that are named after via.
# Manual pages are compressed later, so a pattern finds those.
find %{buildroot} -mindepth 1 -path %{buildroot}%{_mandir} -prune -o \
    \( -type d -name '*via*' -printf '/%%P\n' -prune \) -o ! -type d -printf '/%%P\n' >files

%files -f files
%license LICENSE
%dir %{_libdir}/libfabric
%{_mandir}/man*/*

%changelog
* Sat Jan 02 2027 The via authors <via@example.invalid> - 0.2.0-1
- First RPM package. CHANGELOG.md lists the changes.
