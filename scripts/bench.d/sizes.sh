# shellcheck shell=bash disable=SC2034,SC2154
# Charts against the size of a message. A part of scripts/bench.

# sweep MEASUREMENT LONGEST: prints each run, after the name of its library and its size.
sweep() {
	local size peer i result

	for ((i = 0; i < (pairs + 2) / 3; i++)); do
		for ((size = 1; size <= $2; size *= 4)); do
			for peer in weft shm ${peers:+ucx}; do
				result=$(run $peer -s $size -w $((size > MIB ? 4 : 64)) "$1") || die "a run failed: $peer, $size B"
				echo "$peer $size $result"
			done
		done
	done
}

# Reads the output of sweep, and prints medians in the input format of scripts/chart. Only runs near
# the usual cache-line time count.
medians() {
	local runs usual

	runs=$(sort -k 2,2n -k 1,1r -k 3,3g)
	usual=$(cut -d ' ' -f 5 <<<"$runs" | sort -g | awk '{ line[NR] = $1 } END { print line[int((NR + 1) / 2)] }')
	awk -v usual="$usual" '
	function steady(line) { return line <= 1.5 * usual && usual <= 1.5 * line }
	function finish() { if (n) print point, figures[int((n + 1) / 2)]; n = 0 }
	$1 " " $2 != point { finish(); point = $1 " " $2 }
	steady($5) && steady($6) { figures[++n] = $3 }
	END { finish() }' <<<"$runs"
}

# draw MEASUREMENT LONGEST TITLE
draw() {
	local charts=$root/build/charts

	mkdir -p "$charts"
	sweep "$1" "$2" | medians >"$charts/$1.txt"
	"$root/scripts/chart" "$3" <"$charts/$1.txt" >"$charts/$1.svg"
	say "$3: ${charts#"$root"/}/$1.svg"
	awk '{ printf "%s%6s %-9.3g", $2 == size ? "" : sprintf("%s%9d B", size ? "\n" : "", $2), $1, $3; size = $2 }
		END { print "" }' "$charts/$1.txt"
}

draw_sizes() {
	draw latency $((64 * MIB)) 'Latency on one host, in microseconds'
	draw rate 65536 'Millions of messages a second, on one host'
	draw bandwidth $((64 * MIB)) 'Bandwidth on one host, in GB/s'
}
