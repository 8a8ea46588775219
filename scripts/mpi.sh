# shellcheck shell=bash
# Runs MPI programs on weft. Source it after lib.sh, and call build first.
# shellcheck disable=SC2154

# select_mpi PREFIX: makes launch and check_mpi use the MPI that is installed under PREFIX.
select_mpi() {
	local suffix=''

	# Debian's mpicc may be another MPI's.
	[[ ! -x $1/bin/mpicc.openmpi ]] || suffix=.openmpi
	mpi_run=$1/bin/mpiexec$suffix
	mpi_cc=$1/bin/mpicc$suffix
	mpi_program=$build/bin/mpi-check
}

# use_mpi PREFIX: as select_mpi, and builds the test program in fabtests/mpi with that MPI.
use_mpi() {
	select_mpi "$1"
	OMPI_CC=gcc MPICH_CC=gcc quietly "$mpi_cc" -O2 -Wall -Wextra -pthread \
		-Wl,-rpath,"$1/lib" -o "$mpi_program" "$root"/fabtests/mpi/*.c
}

# build_mpi_benchmark PREFIX: builds bin/bench-mpi with the selected MPI, which is under PREFIX.
build_mpi_benchmark() {
	OMPI_CC=gcc MPICH_CC=gcc quietly "$mpi_cc" -O2 -Wall -Wextra -I"$root/fabtests" -Wl,-rpath,"$1/lib" \
		-o "$build/bin/bench-mpi" "$root/fabtests/benchmarks/mpi.c"
}

# Options for scripts/testbed. If there are any, launch puts two ranks on each of four hosts.
mpi_testbed=()
# Whether to force all traffic through weft. By default both MPIs use their own shared memory on one host.
mpi_forced=true
# The job's authorization key, if it has one.
mpi_key=''
# FI_WEFT_DEVICES for the job, if it is not the default: shm,tcp or shm,udp or verbs.
mpi_devices=''
# A host of the test bed whose ranks leave tcp out, while all others have the default devices.
mpi_udp_host=''

# launch MPIEXEC_ARGUMENT...: runs a job on weft, as the mpi_ variables above say.
launch() {
	local settings=(FI_PROVIDER_PATH="$FI_PROVIDER_PATH" FI_PROVIDER=weft
		FI_LOG_LEVEL=info FI_LOG_PROV=weft FI_LOG_SUBSYS=ep_ctrl)
	local hosts=host1:2,host2:2,host3:2,host4:2 options=() setting

	# Outside a test bed, weft must not see the machine's real network.
	((${#mpi_testbed[@]})) || settings+=(FI_WEFT_IFACE=lo)
	[[ ! $mpi_key ]] || settings+=(FI_WEFT_AUTH_KEY="$mpi_key")
	[[ ! $mpi_devices ]] || settings+=(FI_WEFT_DEVICES="$mpi_devices")
	if [[ $("$mpi_run" --version 2>&1) == *HYDRA* ]]; then
		# An MPICH that was built with UCX as well would not load libfabric at all.
		settings+=(MPIR_CVAR_CH4_NETMOD=ofi MPIR_CVAR_DEBUG_SUMMARY=1)
		! $mpi_forced || settings+=(MPIR_CVAR_NOLOCAL=1)
		options=(-host 127.0.0.1 -launcher fork)
		((${#mpi_testbed[@]} == 0)) || options=(-hosts "$hosts" -launcher rsh -launcher-exec "$root/scripts/on-host")
	else
		options=(--allow-run-as-root --oversubscribe --bind-to none --mca opal_common_ofi_verbose 1)
		for setting in "${settings[@]}"; do options+=(-x "${setting%%=*}"); done
		if $mpi_forced; then
			options+=(--mca mtl_ofi_provider_include weft
				--mca pml cm --mca mtl ofi --mca btl "${mpi_btls:-self}" --mca osc rdma)
		elif [[ $mpi_run == *.openmpi ]]; then
			# Debian's configuration file turns libfabric off.
			options+=(--mca mtl ofi)
		fi
		if ((${#mpi_testbed[@]})); then
			# Open MPI takes each host for a machine with processors of its own, and would spin.
			options+=(--host "$hosts" --mca mpi_yield_when_idle 1)
			settings+=(OMPI_MCA_plm_rsh_agent=on-host PRTE_MCA_plm_ssh_agent=on-host)
		fi
	fi

	if ((${#mpi_testbed[@]})); then
		"$root/scripts/testbed" "${mpi_testbed[@]}" timeout --foreground -k 5 300 \
			on-host host1 "$(printf '%q ' env "${settings[@]}" "$mpi_run" "${options[@]}" "$@")" </dev/null
	else
		env "${settings[@]}" timeout 300 "$mpi_run" "${options[@]}" "$@"
	fi
}

# check_channels RANKS: checks weft's log in a job's output, on standard input. Each rank must have
# reached other hosts, each by the best device that both ends allow, and with $mpi_forced its own
# host by shm. With a key, every tcp and udp channel must be encrypted, and otherwise none. With the
# verbs device alone, each rank must have moved a connection from udp to verbs.
check_channels() {
	awk -v ranks="$1" -v multihost=$((${#mpi_testbed[@]} > 0)) -v forced="$mpi_forced" -v keyed=${#mpi_key} \
		-v devices="$mpi_devices" -v udp_host="$mpi_udp_host" '
	function best_device(from, to) {
		if (!multihost || from == to) return local_device
		return devices == "shm,udp" || from == udp_host || to == udp_host ? "udp" : "tcp"
	}
	function complain(why) { print why; bad = 1 }
	{ sub(/.*libfabric:/, "libfabric:") } # after an unfinished line of another stream
	/rank [0-9]+ is process [0-9]+ on / { host[$(NF - 2)] = $NF; introduced++ }
	/^libfabric:[0-9]+:.*weft.* connected to .* by [a-z]+$/ {
		split($1, fields, ":")
		process[++ends] = fields[2]; address[ends] = $(NF - 2); device[ends] = $NF
		used[fields[2], $NF]++; total[$NF]++
	}
	/^libfabric:[0-9]+:.*weft.* encrypted the connection to / { encrypted++ }
	/^libfabric:[0-9]+:.*weft.* reached .* by verbs, / { split($1, fields, ":"); used[fields[2], "verbs"]++ }
	END {
		local_device = devices == "verbs" ? "udp" : "shm"
		if (introduced != ranks) complain("only " introduced + 0 " ranks said where they are")
		for (i = 1; i <= ends; i++) {
			match(address[i], /[0-9]+:[0-9]/)
			if (device[i] != best_device(host[process[i]], "host" substr(address[i], RSTART, RLENGTH - 2)))
				complain(host[process[i]] " reached " address[i] " by " device[i])
		}
		for (p in host) {
			if (multihost && !used[p, "tcp"] && !used[p, "udp"]) complain("process " p " reached no other host")
			if (forced == "true" && !used[p, local_device]) complain("process " p " did not use " local_device)
			if (devices == "verbs" && !used[p, "verbs"]) complain("process " p " did not use verbs")
			on_verbs += used[p, "verbs"]
			hosts += !seen[host[p]]++
		}
		if (hosts != (multihost ? 4 : 1)) complain("the ranks were on " hosts + 0 " hosts")
		if (udp_host && !(total["tcp"] && total["udp"])) complain("the job did not use both tcp and udp")
		if (encrypted != (keyed ? total["tcp"] + total["udp"] : 0))
			complain("channels must be encrypted if and only if there is a key")
		printf "channel ends in the log of weft: %d by shm, %d by tcp, %d by udp, %d of those on verbs, %d encrypted\n",
			total["shm"], total["tcp"], total["udp"], on_verbs, encrypted
		exit bad
	}'
}

# check_mpi RANKS [threads]: fails unless the results are right and weft carried them.
check_mpi() {
	local ranks=$1 wrapper=() output

	shift
	# shellcheck disable=SC2016
	[[ ! $mpi_udp_host ]] ||
		wrapper=(sh -c '[ "$(hostname)" != "$0" ] || export FI_WEFT_DEVICES=shm,udp; exec "$@"' "$mpi_udp_host")
	if ! output=$(launch -n "$ranks" "${wrapper[@]}" "$mpi_program" "$@" 2>&1) ||
		! grep -q 'all results are correct' <<<"$output"; then
		printf '%s\n' "$output"
		return 1
	fi
	mpi_output=$output
	grep -E '^(checked on|left out)' <<<"$output"
	if ! grep -m1 -Eo '(libfabric provider|mtl:ofi:prov[a-z]*): weft' <<<"$output" ||
		! check_channels "$ranks" <<<"$output"; then
		printf '%s\nweft did not carry the traffic\n' "$output"
		return 1
	fi
}

# check_one_sided RANKS: as check_mpi, and MPI must have used weft's own RMA and atomics.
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

# across_hosts PERCENT CHECK...: runs a check of 8 ranks on four hosts, with PERCENT loss of UDP.
across_hosts() {
	local mpi_testbed=(--hosts 4)

	(($1 == 0)) || mpi_testbed+=(--udp-loss "$1")
	"$2" 8 "${@:3}" || return
	(($1 == 0)) || grep -E '^testbed: dropped [1-9][0-9]{2,} ' <<<"$mpi_output" ||
		{ echo "hardly any packets were dropped" && return 1; }
}

# with_mpi_defaults CHECK...: the MPI gets FI_PROVIDER, and only the options it needs to load libfabric.
with_mpi_defaults() {
	local mpi_forced=false

	"$@"
}

# with_devices DEVICES CHECK...: the ranks may use nothing but DEVICES.
with_devices() {
	local mpi_devices=$1

	"${@:2}"
}

# with_udp_host CHECK...: the last host of the test bed is reached by udp, and the others by tcp.
with_udp_host() {
	local mpi_udp_host=host4

	"$@"
}

# with_key CHECK...: the job gets a random FI_WEFT_AUTH_KEY, which its output must not show.
with_key() {
	local mpi_key

	mpi_key=$(head -c 30 /dev/urandom | base64)
	"$@" || return
	[[ $mpi_output != *"$mpi_key"* ]] || { echo "the key is in the output" && return 1; }
}
