ACLOCAL_AMFLAGS = -I config

# Operation tables dictate many signatures, so an unused parameter is no fault.
AM_CFLAGS = -std=gnu11 -pthread -Wall -Wextra -Wno-unused-parameter -Wshadow -Wundef \
	-Wmissing-prototypes -Wstrict-prototypes -Wvla $(WEFT_CFLAGS)
AM_CPPFLAGS = -D_GNU_SOURCE -I$(srcdir)/include -I$(srcdir)/prov/weft/src -I$(srcdir)/fabtests \
	$(FABRIC_CFLAGS) $(LIBNL_CFLAGS) $(HWLOC_CFLAGS) $(OPENSSL_CFLAGS) $(SELINUX_CFLAGS) \
	$(ISAL_CFLAGS) $(CMOCKA_CFLAGS)

EXTRA_DIST = CONTRIBUTING.md LICENSE NEWS.md README.md autogen.sh debian scripts man/bandwidth.svg \
	fabtests/benchmarks/apps fabtests/benchmarks/mpi.c \
	fabtests/checkers fabtests/corpus fabtests/mpi fabtests/power fabtests/selinux fabtests/upstream \
	fabtests/verbs/test
CLEANFILES = $(EXTRA_PROGRAMS)
noinst_LTLIBRARIES =
noinst_PROGRAMS =
check_PROGRAMS =
EXTRA_PROGRAMS =
guest_programs =

rdmadir = $(includedir)/rdma
rdma_HEADERS = include/rdma/fi_ext_weft.h

pkgconfigdir = $(libdir)/pkgconfig
pkgconfig_DATA = weft.pc

dist_pkgdata_DATA = selinux/weft.cil

include prov/weft/Makefile.include
include util/Makefile.include
include util/ipd/Makefile.include
include fabtests/Makefile.include
include man/Makefile.include

TESTS = $(check_PROGRAMS)
TESTS_ENVIRONMENT = FI_PROVIDER_PATH='$(abs_builddir)/.libs'

.PHONY: check-programs
check-programs: all $(check_PROGRAMS) $(guest_programs)
