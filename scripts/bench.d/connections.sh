# shellcheck shell=bash disable=SC2034,SC2154
# The rows for a server with many connections. A part of scripts/bench.

connections_rows() {
	local testbed='--hosts 2' by_cache_line=false program=bench-connections pairs=$(((pairs + 2) / 3))
	local place count where

	for place in 'from another host' 'on the same host'; do
		where=()
		[[ $place == from* ]] || where=(-l)
		say "One server, with FI_EP_MSG connections $place"
		heading
		for count in 1000 10000; do
			row "serve $count" tcp '<= 1' "${where[@]}" -n $count serve
			row "end $count" tcp '' "${where[@]}" -n $count end
			row "empty poll, $count" tcp '<= 1' "${where[@]}" -n $count poll
		done
		if [[ $place == from* ]]; then
			row 'serve 1500' tcp '<= 1' -n 1500 serve
		else
			row 'serve 4000' tcp '<= 1' -l -n 4000 serve
		fi
		row 'requests, 1000 busy' tcp '>= 2' "${where[@]}" -t 500 requests
		row 'memory each' tcp '<= 1' "${where[@]}" -n 4000 memory
		row 'descriptors each' tcp '<= 1.01' "${where[@]}" -n 4000 descriptors
	done
}
