# shellcheck shell=bash disable=SC2034,SC2154
# Applications on two hosts, on weft and on Open MPI's own TCP. A part of scripts/bench.
#
# Each NAME_seconds PEER runs an application in the current directory, checks its results, and prints
# the time that it reports. That time leaves out MPI_Init and MPI_Finalize.

INPUTS=$root/fabtests/benchmarks/apps

# same_as_before NAME RESULT: all runs of an application must print the same result, on either peer.
same_as_before() {
	[[ -f $1.result ]] || echo "$2" >"$1.result"
	[[ $(<"$1.result") == "$2" ]] || die "$1 gave $2, but an earlier run gave $(<"$1.result")"
}

# No atom may be lost, the total energy must stay within 1%, and the last step must always be the same.
lammps_seconds() {
	local output last

	output=$(on_two_hosts "$1" lmp -log none -in "$INPUTS/melt.lmp") || return
	last=$(awk '
	NF == 4 && $1 ~ /^[0-9]+$/ && $2 == 2048 { energy[++n] = $4; line = $0 }
	END { if (n == 2 && (energy[2] / energy[1] - 1) ^ 2 < 1e-4) print line; else exit 1 }' <<<"$output") ||
		die "LAMMPS lost atoms or energy: $output"
	same_as_before LAMMPS "$last"
	awk '/^Loop time of / { print $4 }' <<<"$output"
}

# HPCC repeats the updates to verify its table. It tolerates 1% of errors, but this check none.
hpcc_seconds() {
	rm -f hpccoutf.txt
	cp "$INPUTS/hpccinf.txt" .
	on_two_hosts "$1" hpcc >&2 || return
	{ grep -qx Success=1 hpccoutf.txt && grep -qx MPIRandomAccess_Errors=0 hpccoutf.txt; } ||
		die "HPCC found errors; see $PWD/hpccoutf.txt"
	sed -n 's/^MPIRandomAccess_time=//p' hpccoutf.txt
}

# The energy, in hartrees, must be the same to seven decimals in every run.
nwchem_seconds() {
	local output energy

	rm -f water.*
	output=$(on_two_hosts "$1" nwchem.openmpi "$INPUTS/water.nw" 2>&1) || die "NWChem failed: $output"
	energy=$(awk '/Total CCSD energy:/ { printf "%.7f", $4 }' <<<"$output")
	[[ $energy ]] || die "NWChem gave no energy: $output"
	same_as_before NWChem "$energy"
	awk '/^ Total times / { print $NF + 0 }' <<<"$output"
}

# run_application PEER FUNCTION
run_application() {
	local seconds

	seconds=$("$2" "$1") || return
	[[ $seconds ]] || die "$2 found no time in the output"
	echo "$seconds s 0 0"
}

# application_row TITLE TARGET PROGRAM FUNCTION
application_row() {
	chosen "$1" || return 0
	if command -v "$3" >/dev/null; then
		runner=run_application run_pairs weft "$4" -- own "$4" | summarize "$1" "MPI's TCP" "$2"
	else
		printf '%-26s left out, since %s is not installed\n' "$1" "$3"
	fi
}

apps_rows() (
	local by_cache_line=false testbed='--hosts 2' pairs=$(((pairs + 2) / 3)) LIMIT_SECONDS=60 weft

	[[ ! $peers ]] || die "--apps runs Debian's programs on Debian's Open MPI, so it takes no --peers"
	install_packages "${MPI_PACKAGES[@]}"
	select_mpi /usr
	rm -rf "$build/apps"
	mkdir "$build/apps"
	cd "$build/apps" || exit
	begin_marks "Applications on two hosts"
	application_row 'LAMMPS, melt' '<= 0.95' lmp lammps_seconds
	application_row 'HPCC, MPIRandomAccess' '<= 0.8' hpcc hpcc_seconds
	# On its own TCP, Open MPI 4.1 can use only osc pt2pt.
	osc=pt2pt application_row 'NWChem, osc pt2pt' '<= 0.8' nwchem.openmpi nwchem_seconds
	application_row 'NWChem, osc rdma' '<= 0.8' nwchem.openmpi nwchem_seconds
)
