# shellcheck shell=bash disable=SC2034,SC2154
# Rows for one host. A part of scripts/bench.

print_introduction() {
	say "Two pinned processes"
	echo '"line" is the one-way time of a cache line between their processors, in us: the limit of latency.'
	heading
}

quick_rows() {
	local peer

	for peer in shm 'tcp;ofi_rxm'; do
		row '8 B latency' "$peer" '' latency
		row '8 B message rate' "$peer" '' rate
		row '1 MiB bandwidth' "$peer" '' -s "$MIB" -w 16 bandwidth
	done
}

# Compares weft's latency with the cache-line time that the same run reports.
cache_line_row() {
	local i

	for ((i = 0; i < pairs; i++)); do
		run weft latency || die "a run failed: weft latency"
	done | awk '{ print $0, ($3 + $4) / 2, $2, $3, $4 }' | summarize '8 B latency' 'the line' '<= 1.25'
}

message_rows() {
	cache_line_row
	row '8 B latency' shm '<= 0.8' latency
	row '8 B latency' ucx '<= 1.0' latency
	row '8 KiB latency' shm '<= 0.6' -s 8192 latency
	row '8 KiB latency' ucx '' -s 8192 latency
	row '8 B message rate' shm '>= 2' rate
	row '8 B message rate' ucx '>= 2' rate
	row '1 MiB bandwidth' shm '>= 2' -s "$MIB" bandwidth
	row '1 MiB bandwidth' ucx '' -s "$MIB" bandwidth
	FI_WEFT_SHM_CMA=0 row '1 MiB, weft without CMA' shm '' -s "$MIB" bandwidth
	row '1 MiB, out of cache' shm '' -s "$MIB" -S $((256 * MIB)) bandwidth
	row '1 MiB, out of cache' ucx '' -s "$MIB" -S $((256 * MIB)) bandwidth
	run_pairs weft -w 20000 match -- weft -w 100 match | summarize 'match among 20,000' 'weft, 100' '<= 2'
	run_pairs weft -M -w 20000 match -- weft -w 20000 match | summarize '  with a wide mask' 'weft, exact' '<= 2'
}

one_sided_rows() {
	local direction

	row '8 B write to delivery' shm '<= 0.8' write
	row '8 B write to delivery' ucx '' write
	row '8 B read' shm '<= 0.5' read
	row '8 B read' ucx '' read
	row '8 B fetch-add' shm '<= 0.8' fetch-add
	row '8 B fetch-add' ucx '' fetch-add
	row '8 B write rate' shm '' write-rate
	row '8 B write rate, delivered' shm '' -d write-rate
	# shm copies at the initiator, or with FI_DELIVERY_COMPLETE at the target. Either may be faster.
	for direction in write read; do
		row "1 MiB $direction" shm '>= 1.5' -s "$MIB" $direction-bandwidth
		row "1 MiB $direction, delivered" shm '>= 1.5' -d -s "$MIB" $direction-bandwidth
		row "1 MiB $direction" ucx '' -s "$MIB" $direction-bandwidth
	done
	run_pairs weft -R 100000 -U 100 write -- weft -R 100 write |
		summarize 'write, 100 of 100,000 keys' 'weft, 100' '<= 1.1'
	run_pairs weft -R 100000 write -- weft -R 100 write | summarize 'write, all 100,000 keys' 'weft, 100' ''
	run_pairs weft -R 100000 write-rate -- weft -R 100 write-rate |
		summarize 'rate, all 100,000 keys' 'weft, 100' ''
	row 'write, target computing' sockets '' -T computing write
	row 'write, target sleeping' sockets '' -T sleeping write
}

memory_rows() {
	local pairs=3

	row 'memory, 64 x 8 B' shm '' -w 300 memory
	row 'memory, 64 x 1 KiB' shm '' -s 1024 memory
	row 'memory, 64 x 8 KiB' shm '' -s 8192 memory
	row 'memory, 64 x 64 KiB' shm '' -s 65536 -w 16 memory
	row 'memory, 64 x 256 KiB' shm '' -s 262144 -w 4 memory
}

scale_rows() {
	say "With 256 idle peers on the same host"
	heading
	run_pairs weft -B 256 latency -- weft latency | summarize '8 B latency' 'no others' '<= 1.1'
	run_pairs weft -B 256 poll -- weft poll | by_cache_line=false summarize 'idle poll' 'no others' '<= 1.1'
	say "100,000 addresses, and 10,000 idle peers on another host; the targets are 64 B and 2048 B"
	LD_LIBRARY_PATH=$libraries "$root/scripts/testbed" "$build/bin/bench-scale"
}
