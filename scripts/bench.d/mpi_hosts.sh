# shellcheck shell=bash disable=SC2034,SC2154
# MPI jobs of two ranks on two hosts, and the marks of MPI's calls there. A part of scripts/bench.

# Prints the first two processors that this process may use.
two_cpus() {
	local ranges range

	IFS=, read -ra ranges < <(awk '$1 == "Cpus_allowed_list:" { print $2 }' /proc/self/status)
	for range in "${ranges[@]}"; do seq "${range%-*}" "${range#*-}"; done | sed -n 1,2p | xargs
}

# open_mpi_settings PEER: the peer "own" is Open MPI's TCP. On a provider, $osc may name the one-sided component.
open_mpi_settings() {
	case $1 in
	own) echo OMPI_MCA_{pml=ob1,btl=self\,tcp,osc=rdma\,pt2pt} ;;
	ucx) echo OMPI_MCA_{pml=ucx,btl=self,osc=ucx,opal_common_ucx_{tls,devices}=any} ;;
	*) echo OMPI_MCA_{pml=cm,mtl=ofi,btl=self\,ofi,osc="${osc:-rdma}",{mtl,opal_common}_ofi_provider_include="$1"} ;;
	esac
}

# mpich_settings PEER
mpich_settings() {
	if [[ $1 == ucx ]]; then echo MPIR_CVAR_CH4_NETMOD=ucx; else echo MPIR_CVAR_CH4_NETMOD=ofi FI_PROVIDER="$1"; fi
}

# on_two_hosts PEER COMMAND...: runs a rank on each host, each pinned to its own processor. MPI may
# use only PEER, so the job fails if that does not work.
on_two_hosts() {
	local launcher settings variable

	if is_open_mpi; then
		launcher=(env OMPI_MCA_plm_rsh_agent=on-host PRTE_MCA_plm_ssh_agent=on-host
			"$mpi_run" --allow-run-as-root --bind-to none --host 'host1,host2')
		read -ra settings < <(open_mpi_settings "$1")
	else
		launcher=("$mpi_run" -hosts 'host1,host2' -launcher rsh -launcher-exec "$root/scripts/on-host")
		read -ra settings < <(mpich_settings "$1")
	fi
	settings+=(OMP_NUM_THREADS=1 'UCX_TLS=tcp,self' UCX_NET_DEVICES=eth0 UCX_LOG_FILE=stderr)
	for variable in FI_PROVIDER_PATH "${!FI_WEFT_@}"; do settings+=("$variable=${!variable}"); done
	[[ ! $sealed ]] || settings+=("$SEALING_KEY")
	# shellcheck disable=SC2016
	testbed="--hosts 2 $segmented" in_testbed on-host host1 "$(printf '%q ' "${launcher[@]}" -n 2 bash -c \
		'cpus=($0) && exec taskset -c "${cpus[${HOSTNAME#host} - 1]}" env "$@"' \
		"$(two_cpus)" "${settings[@]}" "${@:2}")" </dev/null
}

# run_on_two_hosts PEER MEASUREMENT BYTES
run_on_two_hosts() {
	on_two_hosts "$1" "$build/bin/bench-mpi" "${@:2}"
}

# mpi_mark PEER TARGET MEASUREMENT BYTES...
mpi_mark() {
	local size title

	for size in "${@:4}"; do
		title="$3, $(size_name "$size")"
		chosen "$title" || continue
		runner=run_on_two_hosts run_pairs weft "$3" "$size" -- "$1" "$3" "$size" | summarize "$title" "$1" "$2"
	done
}

mpi_marks_rows() {
	local by_cache_line=false testbed='--hosts 2' weft collective

	prepare_mpi
	if is_open_mpi; then
		begin_marks "Open MPI on two hosts"
		mpi_mark ucx '<= 1.0' accumulate 128 $((64 * KIB))
		mpi_mark ucx '>= 1.0' both-ways $((16 * KIB)) $((128 * KIB)) "$MIB"
	else
		begin_marks "MPICH on two hosts"
		mpi_mark ucx '<= 1.0' latency $((8 * KIB)) $((32 * KIB))
		for collective in all-to-all all-gather all-reduce; do
			mpi_mark tcp '<= 1.0' $collective $((128 * KIB)) $((512 * KIB))
		done
	fi
}
