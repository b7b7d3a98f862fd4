# SPDX-License-Identifier: BSD-2-Clause
AC_PREREQ([2.69])
AC_INIT([via], [0.2.0], [], [libfabric-via])
AC_CONFIG_SRCDIR([include/via/base.h])
AC_CONFIG_AUX_DIR([build-aux])
AC_CONFIG_MACRO_DIR([m4])
AC_CONFIG_HEADERS([config.h])
AM_INIT_AUTOMAKE([1.14 foreign subdir-objects tar-ustar -Wall])
AM_SILENT_RULES([yes])

AC_PROG_CC
AM_PROG_AR
LT_INIT([disable-static])
PKG_PROG_PKG_CONFIG
PKG_INSTALLDIR

AC_DEFUN([VIA_OPTION],
  [AC_ARG_ENABLE([$1], [AS_HELP_STRING([$3], [$4])], [], [enable_$1=$2])])
VIA_OPTION([werror], [no], [--enable-werror], [treat compiler warnings as errors])
VIA_OPTION([sanitize], [no], [--enable-sanitize=LIST],
  [build with sanitizers: address,undefined or thread])
VIA_OPTION([debug], [no], [--enable-debug], [assert invariants; sanitizers imply it])
VIA_OPTION([coverage], [no], [--enable-coverage], [count executed lines for gcov])
VIA_OPTION([lto], [auto], [--disable-lto], [do not optimize across source files])

# libfabric

AC_ARG_WITH([libfabric],
  [AS_HELP_STRING([--with-libfabric=DIR], [use the libfabric installed under DIR])])
AS_CASE([$with_libfabric],
  [no], [AC_MSG_ERROR([via is a libfabric provider and cannot be built without it])],
  [yes | ""], [PKG_CHECK_MODULES([FABRIC], [libfabric], [], [FABRIC_LIBS=-lfabric])],
  [AS_IF([test -f "$with_libfabric/include/rdma/fabric.h"], [],
     [AC_MSG_ERROR([$with_libfabric/include/rdma/fabric.h does not exist])])
   FABRIC_CFLAGS="-isystem $with_libfabric/include"
   for dir in "$with_libfabric/lib" "$with_libfabric/lib64"; do
     AS_IF([test -e "$dir/libfabric.so"], [FABRIC_LIBS="-L$dir -Wl,-rpath,$dir -lfabric"])
   done
   AS_IF([test -z "$FABRIC_LIBS"], [AC_MSG_ERROR([no libfabric.so under $with_libfabric])])])

saved_CPPFLAGS=$CPPFLAGS saved_LIBS=$LIBS
CPPFLAGS="$FABRIC_CFLAGS $CPPFLAGS" LIBS="$FABRIC_LIBS $LIBS"
AC_MSG_CHECKING([for libfabric 1.17 or later])
AC_LINK_IFELSE([AC_LANG_PROGRAM([[#include <rdma/fabric.h>
#include <rdma/providers/fi_prov.h>
#if FI_MAJOR_VERSION == 1 && FI_MINOR_VERSION < 17
#error too old
#endif]], [[return !fi_version();]])],
  [AC_MSG_RESULT([yes])],
  [AC_MSG_RESULT([no])
   AC_MSG_ERROR([install libfabric's headers (Debian: libfabric-dev), or use --with-libfabric=DIR])])
CPPFLAGS=$saved_CPPFLAGS LIBS=$saved_LIBS

# Other libraries

# The provider loads libcrypto with dlopen. Only the unit tests link with it.
PKG_CHECK_MODULES([CRYPTO], [libcrypto >= 1.1.1], [],
  [AC_MSG_ERROR([install OpenSSL's headers (Debian: libssl-dev)])])
AC_SEARCH_LIBS([dlopen], [dl])
AC_SEARCH_LIBS([sqrt], [m])
AC_MSG_CHECKING([whether atomic operations need libatomic])
AC_LINK_IFELSE([AC_LANG_PROGRAM([[_Atomic char narrow; _Atomic long long wide;]],
    [[return narrow++ + wide++;]])],
  [AC_MSG_RESULT([no])], [AC_MSG_RESULT([yes]); ATOMIC_LIBS=-latomic])
AC_SUBST([ATOMIC_LIBS])

# VIA_OPTIONAL(name, NAME, header, purpose): the provider loads such a library with dlopen, when
# it needs it, so only the header matters here.
AC_DEFUN([VIA_OPTIONAL],
  [AC_ARG_WITH([$1], [AS_HELP_STRING([--without-$1], [leave out $4])], [], [with_$1=auto])
   have_$1=no
   AS_IF([test "$with_$1" != no], [AC_CHECK_HEADER([$3], [have_$1=yes])])
   AS_IF([test "$have_$1" = yes], [AC_DEFINE([HAVE_$2], [1], [Define to build $4.])],
     [test "$with_$1" = yes], [AC_MSG_ERROR([--with-$1 needs $3])])
   AM_CONDITIONAL([HAVE_$2], [test "$have_$1" = yes])])
VIA_OPTIONAL([verbs], [VERBS], [infiniband/verbs.h], [the verbs link])
VIA_OPTIONAL([hwloc], [HWLOC], [hwloc.h], [the choice of the nearest interface])
VIA_OPTIONAL([ipsec_mb], [IPSEC_MB], [intel-ipsec-mb.h], [the faster cipher of intel-ipsec-mb])

AC_ARG_WITH([criterion], [AS_HELP_STRING([--without-criterion], [leave out the unit tests])],
  [], [with_criterion=auto])
have_criterion=no
AS_IF([test "$with_criterion" != no],
  [PKG_CHECK_MODULES([CRITERION], [criterion >= 2.4], [have_criterion=yes],
     [AS_IF([test "$with_criterion" = yes],
        [AC_MSG_ERROR([install Criterion 2.4 (Debian: libcriterion-dev)])])])])
AM_CONDITIONAL([HAVE_CRITERION], [test "$have_criterion" = yes])

# Compiler flags

# VIA_IF_FLAGS(flags, then, else): tries to build a program with them.
AC_DEFUN([VIA_IF_FLAGS],
  [AC_MSG_CHECKING([whether $CC accepts $1])
   saved_CFLAGS=$CFLAGS CFLAGS="$CFLAGS -Werror $1"
   AC_LINK_IFELSE([AC_LANG_PROGRAM()], [accepted=yes], [accepted=no])
   CFLAGS=$saved_CFLAGS
   AC_MSG_RESULT([$accepted])
   AS_IF([test $accepted = yes], [$2], [$3])])

VIA_CFLAGS="-std=gnu11 -pthread -Wall -Wextra -Wshadow"
AS_IF([test "$enable_werror" = yes], [VIA_CFLAGS="$VIA_CFLAGS -Werror"])

AS_IF([test "$enable_sanitize" = yes], [enable_sanitize=address,undefined])
AS_IF([test "$enable_sanitize" != no],
  [VIA_IF_FLAGS([-fsanitize=$enable_sanitize], [], [AC_MSG_ERROR([no such sanitizers])])
   VIA_CFLAGS="$VIA_CFLAGS -fsanitize=$enable_sanitize -fno-sanitize-recover=all"
   VIA_CFLAGS="$VIA_CFLAGS -fno-omit-frame-pointer"])
AS_IF([test "$enable_debug,$enable_sanitize" = no,no],
  [AC_DEFINE([NDEBUG], [1], [Define to leave assertions out.])])
# GCC warns of every fence that ThreadSanitizer cannot follow.
AS_CASE([$enable_sanitize], [*thread*],
  [VIA_CFLAGS="$VIA_CFLAGS -DVIA_THREAD_SANITIZER"
   VIA_IF_FLAGS([-Wtsan], [VIA_CFLAGS="$VIA_CFLAGS -Wno-tsan"])])
AS_IF([test "$enable_coverage" = yes], [VIA_CFLAGS="$VIA_CFLAGS --coverage"])

# via_archives_lto AR RANLIB: whether a program links with an archive of link-time objects that they
# made. A plain ar needs the compiler's plug-in to index those, and does not always find it.
via_archives_lto() {
  echo 'int part(void) { return 0; }' >conftest1.c
  echo 'int part(void); int main(void) { return part(); }' >conftest2.c
  rm -f conftest.a
  $CC $CFLAGS -flto=auto -c conftest1.c && $[1] cr conftest.a conftest1.o && $[2] conftest.a &&
    $CC $CFLAGS -flto=auto $LDFLAGS -o conftest conftest2.c conftest.a
} >&AS_MESSAGE_LOG_FD 2>&1

AS_IF([test "$enable_lto,$enable_sanitize,$enable_coverage" = auto,no,no || test "$enable_lto" = yes],
  [AC_MSG_CHECKING([for an archiver that allows link-time optimization])
   for tools in "$AR,$RANLIB" "$CC-ar,$CC-ranlib" "$host_alias-gcc-ar,$host_alias-gcc-ranlib" \
       gcc-ar,gcc-ranlib llvm-ar,llvm-ranlib none; do
     AS_IF([test "$tools" != none && via_archives_lto "${tools%,*}" "${tools@%:@*,}"],
       [AR=${tools%,*} RANLIB=${tools@%:@*,} LTO_CFLAGS=-flto=auto; break])
   done
   rm -f conftest conftest.a conftest1.* conftest2.*
   AC_MSG_RESULT([${tools%,*}])
   AS_IF([test "$enable_lto,$tools" = yes,none], [AC_MSG_ERROR([$CC cannot optimize at link time])])])

# A data call may take 6 KiB of stack, so no one function of the provider may take much.
# Frames are far larger under a sanitizer, and without optimization.
AC_CHECK_DECL([__OPTIMIZE__], [optimized=yes], [optimized=no])
AS_IF([test "$optimized,$enable_sanitize,$enable_coverage" = yes,no,no],
  [VIA_IF_FLAGS([-Wframe-larger-than=2048], [FRAME_CFLAGS=-Wframe-larger-than=2048])])

# Clang leaves a sanitizer's run-time library for the program to bring.
AS_IF([test "$enable_sanitize" = no], [NO_UNDEFINED_LDFLAGS=-Wl,-z,defs])

AC_SUBST([VIA_CFLAGS])
AC_SUBST([LTO_CFLAGS])
AC_SUBST([FRAME_CFLAGS])
AC_SUBST([NO_UNDEFINED_LDFLAGS])

AC_CONFIG_FILES([Makefile libfabric-via.pc])
AC_OUTPUT

AC_MSG_NOTICE([verbs: $have_verbs, hwloc: $have_hwloc, intel-ipsec-mb: $have_ipsec_mb])
AC_MSG_NOTICE([unit tests: $have_criterion])
