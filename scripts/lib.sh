# shellcheck shell=bash disable=SC2034
# Functions that the scripts share. Sourcing this file sets $root to the top of the source tree.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

BUILD_PACKAGES=(gcc libc6-dev make autoconf automake libtool pkg-config libfabric-dev
	libnl-route-3-dev libhwloc-dev libssl-dev libselinux1-dev libsepol-dev libisal-dev
	libibverbs-dev librdmacm-dev)
# valgrind is here for its headers, without which memcheck takes what a peer has written for uninitialised.
[[ $HOSTTYPE != @(x86_64|aarch64|powerpc64le|s390x) ]] || BUILD_PACKAGES+=(valgrind)
[[ $HOSTTYPE != x86_64 ]] || BUILD_PACKAGES+=(libipsec-mb-dev)
TESTBED_PACKAGES=(iproute2 nftables ethtool util-linux mount hostname)
MPI_PACKAGES=(libopenmpi-dev openmpi-bin)
TEST_PACKAGES=("${BUILD_PACKAGES[@]}" "${MPI_PACKAGES[@]}" "${TESTBED_PACKAGES[@]}"
	libfabric-bin libcmocka-dev go-md2man jq socat iputils-ping procps clang libclang-rt-dev)
FUZZ_PACKAGES=("${BUILD_PACKAGES[@]}" libcmocka-dev clang libclang-rt-dev)
GUEST_PACKAGES=(qemu-system-x86 busybox-static kmod cpio xz-utils iproute2)
SELINUX_TEST_PACKAGES=(secilc libfabric-bin util-linux)
POWER_TEST_PACKAGES=(e2fsprogs ndctl pmdk-tools dmsetup)
MODEL_PACKAGES=(spin gcc libc6-dev)
LINT_PACKAGES=("${BUILD_PACKAGES[@]}" "${MPI_PACKAGES[@]}"
	libcmocka-dev libucx-dev clang-format clang-tidy shellcheck)

say() {
	printf '\n== %s\n' "$*"
}

# Sets $cpu_seconds to the CPU time that this shell's finished children have used.
read_cpu_seconds() {
	local stat

	read -ra stat </proc/$BASHPID/stat
	cpu_seconds=$(((stat[15] + stat[16]) / 100))
}

timings=()

# timed TITLE COMMAND...: runs COMMAND under a heading, and prints how long it took. The line is
# also kept for show_timings. COMMAND stays subject to set -e, unless timed itself is a condition.
timed() {
	local start=$SECONDS cpu_seconds cpu_before status

	say "$1"
	read_cpu_seconds
	cpu_before=$cpu_seconds
	"${@:2}"
	status=$?
	read_cpu_seconds
	timings+=("$(printf '%4d s, %4d s of CPU: %s' $((SECONDS - start)) $((cpu_seconds - cpu_before)) "$1")")
	echo "-- ${timings[-1]}"
	return $status
}

# show_timings BUDGET: lists the times of all steps. It warns if the script has run for more than
# BUDGET minutes, but does not fail, since a busy machine is no fault of the change.
show_timings() {
	say "Times"
	printf '%s\n' "${timings[@]}"
	printf '%4d s in all\n' $SECONDS
	((SECONDS <= 60 * $1)) || echo "WARNING: ${0##*/} is meant to take under $1 minutes on two idle cores"
}

die() {
	printf '%s: %s\n' "${0##*/}" "$*" >&2
	exit 1
}

# Installs those of the given Debian packages that are missing.
install_packages() {
	local missing=() sudo=() package

	if ! command -v dpkg-query >/dev/null; then
		echo "This is not Debian, so the equivalents of these must be there: $*"
		return
	fi
	for package in "$@"; do
		[[ $(dpkg-query -W -f '${db:Status-Status}\n' "$package" 2>/dev/null) == installed* ]] ||
			missing+=("$package")
	done
	((${#missing[@]})) || return 0

	if ((EUID)); then
		command -v sudo >/dev/null || die "as root, run: apt-get install ${missing[*]}"
		sudo=(sudo)
	fi
	say "Installing${sudo[*]:+, with sudo}: ${missing[*]}"
	"${sudo[@]}" apt-get update -qq
	"${sudo[@]}" env DEBIAN_FRONTEND=noninteractive \
		apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
}

# Prints the source directory to configure from. configure refuses an out-of-tree build of a tree
# that has been configured in place, so the sources of such a tree are copied.
source_tree() {
	if [[ ! -f $root/config.status ]]; then
		echo "$root"
		return
	fi
	mkdir -p "$root/build/source"
	(cd "$root" && find aclocal.m4 config configure configure.ac Makefile.am Makefile.in weft.pc.in \
		include prov fabtests util man selinux -type f ! -path '*/.*' ! -name '*.o' ! -name '*.lo' \
		! -name '*.[178]' -exec cp -pu --parents -t build/source {} +)
	echo "$root/build/source"
}

# build NAME [CONFIGURE OPTION]...
# Builds in build/NAME and installs under build/NAME/prefix. Sets $build and FI_PROVIDER_PATH.
build() {
	local tree

	build=$root/build/$1
	shift
	echo "Building in ${build#"$root"/}"
	[[ -x $root/configure ]] || quietly "$root/autogen.sh"
	tree=$(source_tree)
	mkdir -p "$build"
	if [[ ! -f $build/options || $(<"$build/options") != "$tree $*" ]]; then
		rm -rf "${build:?}"/* "$build/.libs"
		(cd "$build" && quietly "$tree/configure" --prefix="$build/prefix" "$@")
		echo "$tree $*" >"$build/options"
	fi
	quietly make -C "$build" -j"$(nproc)" install
	export FI_PROVIDER_PATH=$build/prefix/lib/libfabric
	unset FI_PROVIDER
}

# A build with sanitizers compiles twice as fast with these flags as with -O2 -g. In CI, reports
# need line numbers but nobody uses a debugger.
SANITIZER_CFLAGS="-O1 -g${CI:+1}"

# build_tests SANITIZERS: as build, with the test programs. SANITIZERS may be empty.
build_tests() {
	if [[ $1 ]]; then
		# At -O1, gcc warns falsely of uninitialised variables. The plain build checks for them.
		build "${1//,/-}" --enable-debug --enable-sanitizers="$1" ${CI:+--enable-werror} \
			CFLAGS="$SANITIZER_CFLAGS -Wno-maybe-uninitialized"
	else
		build test ${CI:+--enable-werror}
	fi
	quietly make -C "$build" -j"$(nproc)" check-programs
}

FUZZERS=(rel tcp packets ring mcast ipd)

build_fuzzers() {
	build fuzz CC=clang --enable-debug --enable-sanitizers=fuzzer-no-link,address,undefined \
		CFLAGS="$SANITIZER_CFLAGS"
	quietly make -C "$build" -j"$(nproc)" "${FUZZERS[@]/#/bin/fuzz-}"
}

# new_debian DIRECTORY OPTION...: installs Debian 12 in DIRECTORY. The options go to mmdebstrap.
new_debian() {
	quietly mmdebstrap --aptopt="$(apt-config dump Acquire | grep '^Acquire::\(Check\|http\)')" \
		"${@:2}" bookworm "$1"
}

# Succeeds if scripts/testbed works for this user on this kernel, and otherwise prints the reason.
have_testbed() {
	local output

	output=$("$root/scripts/testbed" --loss 1 on-host host1 true 2>&1) && return
	printf '%s\n' "$output" >&2
	return 1
}

# Runs a command, and shows its output only if it fails.
quietly() {
	local output

	output=$("$@" 2>&1) && return
	printf '%s\n' "$output" >&2
	die "failed: $*"
}
