# shellcheck shell=bash disable=SC2034,SC2154
# Runs weft and a peer library in pairs, and prints a table row for each measurement. A part of scripts/bench.

KIB=1024
MIB=1048576
LIMIT_SECONDS=30
libraries=${peers:+$peers/lib:}${LD_LIBRARY_PATH-}
# Options for scripts/testbed. If set, each run gets a test bed of its own.
testbed=''
# Whether the figures depend on the time that a cache line takes between the two CPUs.
by_cache_line=true
program=bench
# The function that makes one run and prints its result.
runner=run

# in_testbed COMMAND...: runs COMMAND in a new test bed if $testbed is set, and otherwise here.
in_testbed() {
	local around=()

	# shellcheck disable=SC2206
	[[ ! $testbed ]] || around=("$root/scripts/testbed" $testbed timeout --foreground -k 1 "$LIMIT_SECONDS")
	# The program waits for all its children, so sed must not become one of them.
	{ "${around[@]}" "$@" 2>&1 >&3 | sed '/^testbed: dropped [1-9]/d' >&2; } 3>&1
}

# run [VARIABLE=VALUE] PEER ARGUMENT...
run() {
	local program=$program settings=("LD_LIBRARY_PATH=$libraries")

	[[ $1 != *=* ]] || { settings+=("$1") && shift; }
	# UCX would print its warnings among the results.
	[[ $1 != ucx ]] || program=bench-ucx settings+=(UCX_LOG_FILE=stderr)
	in_testbed env "${settings[@]}" "$build/bin/$program" -t 100 -p "$@"
}

# summarize TITLE PEER TARGET: reads pairs of results, and prints their medians. A hypervisor can
# move the two CPUs at any time, so a pair counts only if the cache-line times before and after both
# runs agree. Pairs on near CPUs and pairs on far CPUs are reported separately.
# Without $by_cache_line, all pairs count together. A figure that is a difference of two times can be
# negative on a busy machine, and its pair never counts.
summarize() {
	awk -v title="$1" -v peer="$2" -v target="$3" -v by_cache_line="$by_cache_line" '
	function median(values, group, count,    i, j, sorted) {
		for (i = 1; i <= count; i++) {
			for (j = i; j > 1 && sorted[j - 1] > values[group, i]; j--)
				sorted[j] = sorted[j - 1]
			sorted[j] = values[group, i]
		}
		return (sorted[int((count + 1) / 2)] + sorted[int(count / 2) + 1]) / 2
	}
	$1 == "peer" { trouble = $0; next }
	$1 <= 0 || $5 <= 0 { next }
	{
		low = high = $3
		for (i = 4; i <= 8; i++) {
			if (i == 5 || i == 6) continue
			if ($i < low) low = $i
			if ($i > high) high = $i
		}
		if (by_cache_line == "true" && high > 1.5 * low) next
		group = by_cache_line == "true" && high > 0.15
		n = ++count[group]
		ours[group, n] = $1; theirs[group, n] = $5; ratio[group, n] = $1 / $5
		line[group, n] = (low + high) / 2; unit = $2
	}
	END {
		if (trouble)
			printf "%-26s %-12s the %s\n", title, peer, trouble
		else if (!count[0] && !count[1])
			printf "%-26s %-12s no pair ran under steady conditions\n", title, peer
		for (group = 0; group <= 1; group++) {
			if (!(n = count[group])) continue
			r = median(ratio, group, n)
			split(target, m, " ")
			verdict = target == "" ? "" : (m[1] == "<=" ? r <= m[2] : r >= m[2]) ? "holds" : "MISSED"
			printf "%-26s %-12s %8.4g %8.4g %-4s %7.3g %6.3f %5d  %-6s %s\n", title, peer,
				median(ours, group, n), median(theirs, group, n), unit, r,
				median(line, group, n), n, target, verdict
		}
	}'
}

# run_pairs OURS... -- THEIRS...
# A failure of weft ends the script. Between hosts, a failure of another library only ends the row.
run_pairs() {
	local ours=() a b i status=0

	while [[ $1 != -- ]]; do ours+=("$1") && shift; done
	shift
	for ((i = 0; i < pairs; i++)); do
		((i % 2)) || a=$($runner "${ours[@]}") || die "a run failed: ${ours[*]}"
		b=$($runner "$@") || { status=$? && break; }
		((i % 2 == 0)) || a=$($runner "${ours[@]}") || die "a run failed: ${ours[*]}"
		echo "$a $b"
	done
	((status)) || return 0
	[[ $testbed && " $* " != *' weft '* ]] || die "a run failed: $*"
	if ((status == 124 || status == 137)); then
		echo "peer did not finish run $((i + 1)) in $LIMIT_SECONDS s"
	else
		echo "peer failed in run $((i + 1))"
	fi
}

# row TITLE PEER TARGET ARGUMENT...
row() {
	[[ $2 != ucx || $peers ]] || return 0
	run_pairs weft "${@:4}" -- "$2" "${@:4}" | summarize "$1" "$2" "$3"
}

heading() {
	printf '\n%-26s %-12s %8s %8s %-4s %7s %6s %5s  %s\n' '' against weft peer '' ratio line pairs target
}
