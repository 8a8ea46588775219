# shellcheck shell=bash disable=SC2034,SC2154
# Rows through MPI. A part of scripts/bench.

# on_one_host COMMAND...
on_one_host() {
	"$root/scripts/testbed" ip netns exec host1 timeout --foreground -k 1 "$LIMIT_SECONDS" "$@" </dev/null
}

# run_open_mpi PROVIDER RANKS MEASUREMENT BYTES: the provider "own" is Open MPI's shared memory.
run_open_mpi() {
	local options=(--mca pml cm --mca mtl ofi --mca btl self --mca mtl_ofi_provider_include "$1")

	[[ $1 != own ]] || options=(--mca pml ob1 --mca btl 'self,vader')
	(($2 == 2)) || options+=(--oversubscribe --bind-to none)
	on_one_host "$mpi_run" --allow-run-as-root -n "$2" "${options[@]}" "$build/bin/bench-mpi" "${@:3}"
}

# run_mpich PROVIDER RANKS MEASUREMENT BYTES
run_mpich() {
	on_one_host env FI_PROVIDER="$1" MPIR_CVAR_CH4_NETMOD=ofi MPIR_CVAR_NOLOCAL=1 \
		"$mpi_run" -host 127.0.0.1 -launcher fork -n "$2" "$build/bin/bench-mpi" "${@:3}"
}

# oversubscribed_rows PEER TARGET
oversubscribed_rows() {
	row '8 ranks, all-to-all, 8 B' "$@" 8 all-to-all 8
	row '  64 KiB' "$@" 8 all-to-all 65536
	row '8 ranks, stencil' "$@" 8 stencil 0
}

open_mpi_rows() {
	local runner=run_open_mpi

	say "Open MPI on one host"
	heading
	row '8 B latency' own '<= 1.1' 2 latency 8
	row '1 MiB bandwidth' own '>= 1.5' 2 bandwidth "$MIB"
	# Open MPI rejects a provider that cannot reach other hosts, so shm is not compared.
	oversubscribed_rows tcp '<= 1'
	oversubscribed_rows own ''
}

mpich_rows() {
	local runner=run_mpich

	say "MPICH on one host"
	heading
	oversubscribed_rows shm '<= 1'
	oversubscribed_rows tcp '<= 1'
}

# Selects the MPI of --peers, or the system's, and builds the benchmark with it.
prepare_mpi() {
	local mpi=${peers:-/usr}

	[[ $peers ]] || install_packages "${MPI_PACKAGES[@]}"
	[[ -x $mpi/bin/ompi_info || -x $mpi/bin/mpichversion ]] || die "$mpi has neither Open MPI nor MPICH"
	select_mpi "$mpi"
	build_mpi_benchmark "$mpi"
}

is_open_mpi() {
	[[ -x ${mpi_run%/*}/ompi_info ]]
}

mpi_rows() {
	local by_cache_line=false testbed='--hosts 2'

	prepare_mpi
	if is_open_mpi; then open_mpi_rows; else mpich_rows; fi
}
