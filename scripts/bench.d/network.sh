# shellcheck shell=bash disable=SC2034,SC2154
# Rows between hosts, by each device, and through weft-ipd. A part of scripts/bench.

BOTTLENECK_MBITS=500

# fairness_row PROVIDER PROVIDER: a flow of each provider crosses one bottleneck at the same time.
fairness_row() {
	local i

	for ((i = 0; i < pairs; i++)); do
		# shellcheck disable=SC2016
		"$root/scripts/testbed" --hosts 3 --bottleneck "$BOTTLENECK_MBITS" \
			timeout --foreground -k 1 "$LIMIT_SECONDS" env LD_LIBRARY_PATH="$libraries" bash -c '
			start=$((EPOCHSECONDS + 3))
			flow() { "$0" -p "$1" -N "$2,host3" -A $start -t 4000 -s 262144 -w 8 goodput; }
			flow "$2" host2 >"$TMPDIR/second" &
			first=$(flow "$1" host1) && wait $! && echo "$first $(<"$TMPDIR/second")"
			' "$build/bin/bench" "$@" || die "a run failed: $1 beside $2"
	done | awk '{ print 100 * $1 / ($1 + $5), 8000 * ($1 + $5) }' | sort -g |
		awk -v title="$1 beside $2" '
		{ share[NR] = $1; total += $2 }
		END {
			if (!NR) exit 1
			median = (share[int((NR + 1) / 2)] + share[int(NR / 2) + 1]) / 2
			printf "%-26s %6.1f%% %6.1f%% %6.1f%% %6.1f%% %7.0f %5d\n", title, median,
				100 - median, share[1], share[NR], total / NR, NR
		}'
}

# udp_row TITLE ARGUMENT...: weft without its tcp device, against the tcp provider.
udp_row() {
	run_pairs FI_WEFT_DEVICES=shm,udp weft "${@:2}" -- tcp "${@:2}" | summarize "$1" tcp ''
}

# udp_bulk_rows TITLE ARGUMENT...: with this machine's socket buffers, and with a stock kernel's.
udp_bulk_rows() {
	udp_row "$@"
	FI_WEFT_UDP_BUFFER=208K udp_row '  with 208 KiB buffers' "${@:2}"
}

network_rows() {
	local testbed='--hosts 2' by_cache_line=false pairs=$pairs peer
	local two_hosts=(-N 'host1,host2' -t 200) together=(-N 'host1,host1')
	local lossy=("${two_hosts[@]}" -t 4000 -s "$MIB" -w 16 goodput)

	say "Two hosts: network namespaces joined by veth, with TCP on cubic"
	heading
	udp_row 'udp, 8 B latency' "${two_hosts[@]}" latency
	udp_row 'udp, 8 B message rate' "${two_hosts[@]}" rate
	udp_bulk_rows 'udp, 1 MiB bandwidth' "${two_hosts[@]}" -s "$MIB" bandwidth
	testbed=--segmented udp_bulk_rows 'udp, 1 MiB, segmented' "${two_hosts[@]}" -s "$MIB" bandwidth

	by_cache_line=true
	run_pairs weft "${together[@]}" latency -- FI_WEFT_DEVICES=shm weft "${together[@]}" latency |
		summarize 'same host, network open' 'weft, shm' '<= 1.05'
	run_pairs weft "${together[@]}" -I host2 latency -- FI_WEFT_DEVICES=shm weft "${together[@]}" latency |
		summarize '  with an idle remote peer' 'weft, shm' '<= 1.05'
	by_cache_line=false

	for peer in 'udp;ofi_rxd' ucx; do
		row '8 B latency' "$peer" '' "${two_hosts[@]}" latency
		row '8 B message rate' "$peer" '' "${two_hosts[@]}" rate
		row '1 MiB bandwidth' "$peer" '' "${two_hosts[@]}" -s "$MIB" -w 16 bandwidth
	done

	pairs=$(((pairs + 2) / 3))
	testbed='--loss 1' row '1 MiB goodput, 1% loss' tcp '>= 1' "${lossy[@]}"
	testbed='--loss 1' udp_bulk_rows 'udp, goodput, 1% loss' "${lossy[@]}"

	say "Two flows through $BOTTLENECK_MBITS Mbit/s: the share of each, and the range of the first"
	printf '\n%-26s %7s %7s %7s %7s %7s %5s\n' '' first second least most Mbit/s runs
	fairness_row weft weft
	fairness_row weft tcp
	fairness_row tcp tcp
}

# xdp_row TITLE TARGET TARGET ARGUMENT...: against the udp device, and against tcp.
xdp_row() {
	run_pairs FI_WEFT_DEVICES=xdp weft "${@:4}" -- FI_WEFT_DEVICES=udp weft "${@:4}" |
		summarize "$1" 'weft, udp' "$2"
	run_pairs FI_WEFT_DEVICES=xdp weft "${@:4}" -- tcp "${@:4}" | summarize "$1" tcp "$3"
}

xdp_rows() {
	local testbed='--hosts 2' by_cache_line=false two_hosts=(-N 'host1,host2' -t 200)

	say "Two hosts, by the xdp device"
	heading
	xdp_row '8 B latency' '<= 0.8' '<= 0.6' "${two_hosts[@]}" latency
	xdp_row '8 B message rate' '' '' "${two_hosts[@]}" rate
	xdp_row '1 MiB bandwidth' '' '' "${two_hosts[@]}" -s "$MIB" bandwidth
	testbed=--segmented xdp_row '1 MiB, segmented' '' '' "${two_hosts[@]}" -s "$MIB" bandwidth
}

# verbs_row TITLE ARGUMENT...
verbs_row() {
	run_pairs FI_WEFT_DEVICES=verbs weft "${@:2}" -- 'verbs;ofi_rxm' "${@:2}" | summarize "$1" rxm ''
}

verbs_rows() {
	local by_cache_line=false

	say "Two processes, through the RDMA adapter, against verbs;ofi_rxm"
	heading
	verbs_row '8 B latency' latency
	verbs_row '8 B message rate' rate
	verbs_row '64 KiB bandwidth' -s 65536 bandwidth
	verbs_row '1 MiB bandwidth' -s "$MIB" -w 16 bandwidth
}

# instruction_rows PROGRAM: runs in the guest that count_instructions starts.
instruction_rows() {
	local size window ours theirs

	# By default, rxm's completion queue is longer than Soft-RoCE allows.
	export FI_UNIVERSE_SIZE=2
	printf '\n%-26s %8s %8s %7s %16s\n' '' weft rxm ratio 'in libibverbs'
	for size in 8 4096; do
		for window in 1 32; do
			ours=$(FI_WEFT_DEVICES=verbs "$1" -s $size -w $window) || return
			theirs=$("$1" -p 'verbs;ofi_rxm' -s $size -w $window) || return
			awk -v title="$size B, $window at a time" '{
				printf "%-26s %8d %8d %7.2f %9d %6d\n", title, $1, $3, $1 / $3, $2, $4
			}' <<<"$ours $theirs"
		done
	done
}

count_instructions() {
	say "Instructions for a message, at its sender and its receiver together"
	GUEST_RXE=1 GUEST_MEM=3072 GUEST_TIMEOUT=1800 "$root/scripts/guest-run" "$(declare -f instruction_rows)
		$(printf '%q ' export FI_PROVIDER_PATH="$FI_PROVIDER_PATH" LD_LIBRARY_PATH="$libraries")
		instruction_rows $(printf %q "$build/bin/bench-instructions")"
}

# ip_row STREAMS MODE MODE TARGET: from the lines of scripts/tunnels in $runs.
ip_row() {
	awk -v streams="$1" -v ours="$2" -v theirs="$3" '
	$2 == streams { speed[$1, $3] = $4; rounds = $1 }
	END { for (i = 1; i <= rounds; i++) print speed[i, ours], "Gb/s 0 0", speed[i, theirs], "Gb/s 0 0" }' <<<"$runs" |
		summarize "$2, $1 at once" "$3" "${4-}"
}

ip_rows() {
	local by_cache_line=false runs streams

	install_packages iperf3 iputils-ping jq wireguard-go wireguard-tools
	say "TCP streams between two hosts, by iperf3"
	runs=$(LD_LIBRARY_PATH=$libraries "$root/scripts/testbed" "$root/scripts/tunnels" "$build/prefix" $(((pairs + 2) / 3)))
	heading
	for streams in 1 4; do
		ip_row $streams accelerated legacy "$( ((streams == 1)) || echo '>= 2.8')"
		ip_row $streams accelerated veth
		ip_row $streams encrypted encrypted-legacy
		ip_row $streams encrypted wireguard-go '>= 1'
	done
}
