# shellcheck shell=bash disable=SC2034,SC2154
# What keys, types of endpoint and persistence cost. A part of scripts/bench.

# key_row TITLE TARGET ARGUMENT...: weft with a key against weft without. -K checks which of them ran.
key_row() {
	run_pairs FI_WEFT_AUTH_KEY=benchmark weft -K yes "${@:3}" -- weft -K no "${@:3}" |
		summarize "$1" 'no key' "$2"
}

key_rows() {
	say "One host, with a key and without"
	heading
	key_row '8 B latency' '<= 1.02' latency
	key_row '8 B message rate' '>= 0.98' rate
	key_row '8 B write to delivery' '<= 1.02' write
	key_row '1 MiB bandwidth' '>= 0.98' -s "$MIB" bandwidth
}

encryption_rows() {
	local testbed='--hosts 2' by_cache_line=false two_hosts=(-N 'host1,host2' -t 200)

	say "Two hosts, encrypted and not"
	heading
	key_row '8 B latency' '<= 1.1' "${two_hosts[@]}" latency
	key_row '8 B message rate' '' "${two_hosts[@]}" rate
	key_row '1 MiB bandwidth' '>= 0.5' "${two_hosts[@]}" -s "$MIB" bandwidth
	testbed=--segmented key_row '1 MiB, segmented' '>= 0.5' "${two_hosts[@]}" -s "$MIB" bandwidth
	FI_WEFT_DEVICES=udp FI_WEFT_UDP_OFFLOAD=0 key_row '1 MiB, udp, no GSO or GRO' '>= 0.5' "${two_hosts[@]}" -s "$MIB" bandwidth
}

# type_rows ARGUMENT...
type_rows() {
	heading
	run_pairs weft "$@" -e msg latency -- weft "$@" latency | summarize '8 B latency, MSG' 'weft, RDM' '<= 1.1'
	run_pairs weft "$@" -e msg rate -- weft "$@" rate | summarize '8 B rate, MSG' 'weft, RDM' ''
	by_cache_line=false row '8 B latency, DGRAM' udp '' "$@" -e dgram latency
	by_cache_line=false row '8 B rate, DGRAM' udp '>= 2' "$@" -e dgram rate
}

endpoint_rows() {
	say "Connections, datagrams and contexts on one host"
	type_rows
	program=bench-contexts run_pairs weft -n 2 -- weft -n 1 |
		by_cache_line=false summarize '8 B rate, two threads' 'weft, one' '>= 1.7'
}

remote_endpoint_rows() {
	say "Connections and datagrams between two hosts"
	testbed='--hosts 2' by_cache_line=false type_rows -N host1,host2 -t 200
}

# block_row TITLE ARGUMENT...: weft's block transform against the slower of plain RMA and of calling
# ISA-L or OpenSSL directly.
block_row() {
	local i

	for ((i = 0; i < pairs; i++)); do
		{ run weft "${@:2}" && { run weft "${@:2:6}" "${@: -1}" && run library "${@:2}"; } | sort -g | sed -n 1p; } |
			xargs || die "a run failed: ${*:2}"
	done | summarize "$1" 'the slower' '>= 0.7'
}

persistence_rows() {
	local testbed='--hosts 2' by_cache_line=false program=bench-persist two_hosts=(-N 'host1,host2' -t 200) size direction
	local file=("${two_hosts[@]}" -D "${WEFT_TEST_DISK-/var/tmp}")

	say "Persistence between two hosts"
	heading
	run_pairs weft "${two_hosts[@]}" commit -- weft "${two_hosts[@]}" commit-in-steps |
		summarize '64 B commit' 'in steps' '<= 0.6'
	run_pairs weft "${two_hosts[@]}" commit-unhinted -- weft "${two_hosts[@]}" commit-in-steps |
		summarize '  without FI_MORE' 'in steps' ''
	for size in 64 4096; do
		run_pairs weft "${file[@]}" -s $size flushed -- weft "${file[@]}" -s $size committed |
			summarize "64 x $size B, one flush" 'committed' '>= 10'
	done
	run_pairs weft "${file[@]}" committed-together -- weft "${file[@]}" committed |
		summarize '64 x 64 B commits at once' 'committed' ''
	for direction in write read; do
		for size in 4096 512; do
			block_row "$direction, integrity, $size" "${two_hosts[@]}" -s "$MIB" -i -b $size $direction
			block_row "$direction, encryption, $size" "${two_hosts[@]}" -s "$MIB" -x -b $size $direction
		done
	done
}
