# shellcheck shell=bash disable=SC2034,SC2154
# What keys, types of endpoint and persistence cost. A part of scripts/bench.

# key_row TITLE MARK ARGUMENT...: each run checks that it was what it is taken for.
key_row() {
	pair_up FI_WEFT_AUTH_KEY=benchmark weft -K yes "${@:3}" -- weft -K no "${@:3}" |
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

seal_rows() {
	local bed='--hosts 2' by_line=false apart=(-N 'host1,host2' -t 200)

	say "Two hosts, sealed and unsealed"
	heading
	key_row '8 B latency' '<= 1.1' "${apart[@]}" latency
	key_row '8 B message rate' '' "${apart[@]}" rate
	key_row '1 MiB bandwidth' '>= 0.5' "${apart[@]}" -s "$MIB" bandwidth
	bed=--segmented key_row '1 MiB, segmented' '>= 0.5' "${apart[@]}" -s "$MIB" bandwidth
	FI_WEFT_UDP_OFFLOAD=0 key_row '1 MiB, no GSO or GRO' '>= 0.5' "${apart[@]}" -s "$MIB" bandwidth
}

# type_rows ARGUMENT...
type_rows() {
	heading
	pair_up weft "$@" -e msg latency -- weft "$@" latency | summarize '8 B latency, MSG' 'weft, RDM' '<= 1.1'
	pair_up weft "$@" -e msg rate -- weft "$@" rate | summarize '8 B rate, MSG' 'weft, RDM' ''
	by_line=false row '8 B latency, DGRAM' udp '' "$@" -e dgram latency
	by_line=false row '8 B rate, DGRAM' udp '>= 2' "$@" -e dgram rate
}

endpoint_rows() {
	say "Connections, datagrams and contexts on one host"
	type_rows
	program=bench-contexts pair_up weft -n 2 -- weft -n 1 |
		by_line=false summarize '8 B rate, two threads' 'weft, one' '>= 1.7'
}

remote_endpoint_rows() {
	say "Connections and datagrams between two hosts"
	bed='--hosts 2' by_line=false type_rows -N host1,host2 -t 200
}

# block_row TITLE ARGUMENT...: against the slower of plain RMA and the library, pair by pair.
block_row() {
	local i

	for ((i = 0; i < pairs; i++)); do
		{ run weft "${@:2}" && { run weft "${@:2:6}" "${@: -1}" && run library "${@:2}"; } | sort -g | sed -n 1p; } |
			xargs || die "a run failed: ${*:2}"
	done | summarize "$1" 'the slower' '>= 0.7'
}

persistence_rows() {
	local bed='--hosts 2' by_line=false program=bench-persist apart=(-N 'host1,host2' -t 200) size way
	local file=("${apart[@]}" -D "${WEFT_TEST_DISK-/var/tmp}")

	say "Persistence between two hosts"
	heading
	pair_up weft "${apart[@]}" commit -- weft "${apart[@]}" commit-in-steps |
		summarize '64 B commit' 'in steps' '<= 0.6'
	pair_up weft "${apart[@]}" commit-unhinted -- weft "${apart[@]}" commit-in-steps |
		summarize '  without FI_MORE' 'in steps' ''
	for size in 64 4096; do
		pair_up weft "${file[@]}" -s $size flushed -- weft "${file[@]}" -s $size committed |
			summarize "64 x $size B, one flush" 'committed' '>= 10'
	done
	pair_up weft "${file[@]}" committed-together -- weft "${file[@]}" committed |
		summarize '64 x 64 B commits at once' 'committed' ''
	for way in write read; do
		for size in 4096 512; do
			block_row "$way, integrity, $size" "${apart[@]}" -s "$MIB" -i -b $size $way
			block_row "$way, encryption, $size" "${apart[@]}" -s "$MIB" -x -b $size $way
		done
	done
}
