# shellcheck shell=bash disable=SC2034,SC2154
# The marks that weft must meet between hosts, against TCP. A part of scripts/bench.

SEALING_KEY=FI_WEFT_AUTH_KEY=benchmark

# size_name BYTES
size_name() {
	if (($1 >= MIB)); then echo "$(($1 / MIB)) MiB"; elif (($1 >= KIB)); then echo "$(($1 / KIB)) KiB"; else echo "$1 B"; fi
}

# chosen TITLE: succeeds unless --rows leaves the row out.
chosen() {
	[[ $1 =~ $rows ]]
}

# The bandwidth of the tcp provider on veth has two levels, one under half of the other, and each run
# stays at one. This filter passes the pairs in which the peer was at the faster level.
faster_level() {
	awk '
	{ pair[NR] = $0; theirs[NR] = $5 + 0 }
	$1 != "peer" && $5 > best { best = $5 }
	END { for (i = 1; i <= NR; i++) if (pair[i] ~ /^peer/ || theirs[i] >= 0.6 * best) print pair[i] }'
}

# pairs_with_tcp ARGUMENT...
pairs_with_tcp() {
	run_pairs "${weft[@]}" "$@" -- tcp "$@"
}

# mark TITLE TARGET ARGUMENT...
mark() {
	chosen "$1" || return 0
	pairs_with_tcp "${two_hosts[@]}" "${@:3}" | summarize "$1" tcp "$2"
}

# bandwidth_mark TITLE TARGET ARGUMENT...
bandwidth_mark() {
	chosen "$1" || return 0
	pairs_with_tcp "${two_hosts[@]}" "${@:3}" | faster_level | summarize "$1" tcp "$2"
}

# run_beside_bare_tcp [VARIABLE=VALUE] PEER ARGUMENT...: as run, and the peer may be "bare".
run_beside_bare_tcp() {
	if [[ $1 == bare ]]; then in_testbed "$build/bin/bench-bare-tcp" "${@:2}"; else run "$@"; fi
}

halo_marks() {
	local size

	for size in 8 $KIB $((9 * KIB)) $((32 * KIB)) $((64 * KIB)) $((128 * KIB)) $((256 * KIB)) $MIB; do
		mark "halo, $(size_name "$size")" '<= 0.8' -s "$size" halo
	done
	for size in 8 $((9 * KIB)) $((256 * KIB)); do
		mark "neighbour, $(size_name "$size")" '<= 0.8' -s "$size" -L halo
	done
}

stream_marks() {
	bandwidth_mark 'bandwidth, 1 MiB' '>= 1.4' -s "$MIB" bandwidth
	! chosen 'bandwidth, 1 MiB, spliced' ||
		runner=run_beside_bare_tcp run_pairs "${weft[@]}" "${two_hosts[@]}" -s "$MIB" bandwidth -- bare -s "$MIB" |
		summarize 'bandwidth, 1 MiB, spliced' 'bare TCP' '>= 0.9'
	bandwidth_mark 'both ways, 32 KiB' '>= 1.1' -s $((32 * KIB)) -w 16 both-ways
	bandwidth_mark 'both ways, 256 KiB' '>= 1.3' -s $((256 * KIB)) -w 16 both-ways
	bandwidth_mark 'both ways, 1 MiB' '>= 1.3' -s "$MIB" -w 16 both-ways
	mark 'latency, 8 B' '<= 0.85' latency
	mark 'rate, 8 B' '>= 15' rate
}

first_message_marks() {
	local event size

	for event in pause connect; do
		for size in $((256 * KIB)) $((4 * MIB)); do
			mark "after a $event, $(size_name $size)" '<= 1.0' -s $size after-$event
		done
	done
}

# figure N: from pairs of runs that each print three figures, passes on the Nth of each.
figure() {
	awk -v at=$((4 * $1 - 3)) '
	$1 == "peer" { print; next }
	{ print $at, $(at + 1), 0, 0, $(at + 12), $(at + 13), 0, 0 }'
}

# all_to_all_marks RANKS: one job gives all three rows.
all_to_all_marks() {
	local title="all-to-all, $1" testbed="--hosts 8 $segmented" runs

	chosen "$title, first" || chosen "$title, later" || chosen "$title, idle" || return 0
	# Before libfabric 1.18, tcp runs under rxm, whose default buffers take 100 MB in each rank.
	runs=$(FI_OFI_RXM_BUFFER_SIZE=1024 pairs_with_tcp -n "$1" -t 2000 all-to-all)
	figure 1 <<<"$runs" | summarize "$title, first" tcp '<= 1.0'
	figure 2 <<<"$runs" | summarize "$title, later" tcp '<= 0.7'
	# The mark for idle ranks is absolute: one percent of a core.
	figure 3 <<<"$runs" | awk '$1 != "peer" { $5 = 1 } 1' | summarize "$title, idle" '1% of a core' '<= 1.0'
}

job_marks() {
	local program=bench-job LIMIT_SECONDS=120

	all_to_all_marks 128
	all_to_all_marks 256
	! chosen 'incast, 64 x 1 MiB' ||
		testbed="--hosts 9 --bottleneck $BOTTLENECK_MBITS" pairs_with_tcp -n 65 -H 9 -s "$MIB" -r 2 incast |
		summarize 'incast, 64 x 1 MiB' tcp '>= 1.0'
}

# A run sees only a few losses, so random ones would decide the ratio. Every 1000th packet is lost.
distance_mark() {
	local testbed='--delay 25 --drop-every 1000' PATH=$PATH:$build/bin

	if [[ -w /dev/net/tun ]]; then
		mark '50 ms, 0.1% loss' '>= 0.9' -t 5000 -s $((64 * KIB)) -w 32 goodput
	else
		echo "The 50 ms round trip is left out, since it needs /dev/net/tun"
	fi
}

# begin_marks SUBJECT: prints the heading. Sets $weft, which starts the arguments of each run of weft.
begin_marks() {
	local offload=on sealing='with no key'

	weft=(weft -K no)
	[[ ! $sealed ]] || weft=("$SEALING_KEY" weft -K yes) sealing='sealed'
	[[ ! $segmented ]] || offload=off
	say "$1: TCP on cubic, segmentation offload $offload, weft $sealing"
	heading
}

marks_rows() {
	local testbed="--hosts 2 $segmented" by_cache_line=false two_hosts=(-N 'host1,host2' -t 200) weft

	begin_marks "Between hosts"
	halo_marks
	stream_marks
	first_message_marks

	local pairs=$(((pairs + 2) / 3))
	job_marks
	distance_mark
}
