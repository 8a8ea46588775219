# shellcheck shell=bash
# Runs MPI programs on weft. Source it after lib.sh, and call build first.
# shellcheck disable=SC2154

# use_mpi PREFIX: builds fabtests/mpi with the MPI under PREFIX, for check_mpi.
use_mpi() {
	local suffix=''

	# Debian's mpicc may be another MPI's.
	[[ ! -x $1/bin/mpicc.openmpi ]] || suffix=.openmpi
	mpi_run=$1/bin/mpiexec$suffix
	mpi_program=$build/bin/mpi-check
	OMPI_CC=gcc MPICH_CC=gcc quietly "$1/bin/mpicc$suffix" -O2 -Wall -Wextra -pthread \
		-Wl,-rpath,"$1/lib" -o "$mpi_program" "$root"/fabtests/mpi/*.c
}

# Both MPIs would use shared memory of their own on one host, unless told not to.
launch() {
	export FI_PROVIDER=weft FI_LOG_LEVEL=info FI_LOG_PROV=weft FI_LOG_SUBSYS=ep_ctrl
	if [[ $("$mpi_run" --version 2>&1) == *HYDRA* ]]; then
		MPIR_CVAR_CH4_NETMOD=ofi MPIR_CVAR_NOLOCAL=1 MPIR_CVAR_DEBUG_SUMMARY=1 \
			timeout 300 "$mpi_run" -host 127.0.0.1 -launcher fork "$@"
	else
		OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 \
			OMPI_MCA_mtl_ofi_provider_include=weft OMPI_MCA_opal_common_ofi_verbose=1 \
			timeout 300 "$mpi_run" --oversubscribe --bind-to none \
			--mca pml cm --mca mtl ofi --mca btl "${mpi_btls:-self}" --mca osc rdma "$@"
	fi
}

# check_mpi RANKS [threads]: fails unless the results are right and weft carried them.
check_mpi() {
	local ranks=$1 output channels

	shift
	if ! output=$(launch -n "$ranks" "$mpi_program" "$@" 2>&1) ||
		! grep -q 'all results are correct' <<<"$output"; then
		printf '%s\n' "$output"
		return 1
	fi
	mpi_output=$output
	grep '^checked on' <<<"$output"
	channels=$(grep -c 'weft.*connected to .* by shm' <<<"$output") || true
	if ! grep -m1 -Eo '(libfabric provider|mtl:ofi:prov[a-z]*): weft' <<<"$output" ||
		((channels < ranks)); then
		printf '%s\nweft did not carry the traffic\n' "$output"
		return 1
	fi
	echo "weft's log shows $channels channel ends connected by shm"
}

# check_one_sided RANKS: the same, and MPI must have used weft's own RMA and atomics.
check_one_sided() {
	local mpi_btls=self,ofi flag

	check_mpi "$1" one-sided || return
	if [[ $mpi_output == *MPIDI_OFI_ENABLE* ]]; then
		for flag in RMA ATOMICS; do
			grep -m1 "MPIDI_OFI_ENABLE_$flag: 1" <<<"$mpi_output" || return
		done
	fi
	awk '/weft.*peers asked for/ { rma += $(NF - 6); atomics += $(NF - 1) }
	END {
		printf "weft served %d reads and writes, and %d atomics\n", rma, atomics
		exit rma < 100 || atomics < 100
	}' <<<"$mpi_output"
}
