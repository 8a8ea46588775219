# shellcheck shell=bash disable=SC2016,SC2154,SC2317
# Helpers for the weft-ipd cases. Host N is a network namespace on port N of a bridge, with the
# fabric address 10.0.0.N.

daemons=()

# on HOST COMMAND...: runs COMMAND in the host's network namespace.
on() {
	nsenter --net="/run/netns/$1" "${@:2}"
}

# hosts COUNT [NETWORK BITS]: creates the bridge and hosts 1 to COUNT.
hosts() {
	local host

	needs libnl
	[[ -w /dev/net/tun ]] || skip "/dev/net/tun is not open to this user"
	ipd=$prefix/bin/weft-ipd
	mount -n -t tmpfs tmpfs /run
	ip link add switch type bridge mcast_snooping 0 || skip "the kernel has no bridges"
	ip link set switch up
	for ((host = 1; host <= $1; host++)); do
		ip netns add $host
		ip link add "port$host" type veth peer name eth0 netns /run/netns/$host
		ip link set "port$host" master switch up
		on $host sysctl -q net.ipv6.conf.eth0.accept_dad=0
		on $host ip address add "${2-10.0.0.}$host/${3-24}" dev eth0
		on $host ip link set lo up
		on $host ip link set eth0 up
	done
	for ((host = 1; host <= $1; host++)); do
		soon link_has $host eth0 'state UP'
		soon forwards $host
	done
}

forwards() {
	[[ $(bridge link show dev "port$1") == *forwarding* ]]
}

link_has() {
	[[ $(on "$1" ip link show "$2" 2>&1) == *"$3"* ]]
}

is_ready() {
	grep -q '^ready' "$work/log$1" && return
	kill -0 "${daemons[$1]}" || die "weft-ipd ended: $(<"$work/log$1")"
	return 1
}

# start_daemon HOST ARGUMENT...: starts weft-ipd, and waits until it is ready.
start_daemon() {
	: >"$work/log$1"
	nsenter --net="/run/netns/$1" "$ipd" "${@:2}" >"$work/log$1" 2>&1 &
	daemons[$1]=$!
	soon is_ready "$1"
}

# daemon HOST [ARGUMENT]...: starts weft-ipd with 10.9.0.HOST and fd09::HOST on interface wf0.
daemon() {
	start_daemon "$1" --name wf0 --address "10.9.0.$1/24" --address "fd09::$1/64" "${@:2}"
}

# end_daemons [HOST]...: stops the daemons, by default all. A non-zero exit status, as after a
# sanitizer's report, fails the case.
end_daemons() {
	local host

	for host in "${@:-${!daemons[@]}}"; do
		kill "${daemons[host]}"
		wait "${daemons[host]}" || die "weft-ipd gave $?: $(<"$work/log$host")"
		unset 'daemons[host]'
	done
}

kill_daemon() {
	kill -KILL "${daemons[$1]}"
	wait "${daemons[$1]}" 2>/dev/null || true
	unset 'daemons[$1]'
}

logged() {
	grep -qF -- "$2" "$work/log$1"
}

# stat_is HOST FILTER: tests the daemon's weftctl stat output with the jq FILTER, in which
# sum("name") adds up a counter over all interfaces and queues.
stat_is() {
	on "$1" "$ctl" stat --json "${daemons[$1]}" >"$work/stat" &&
		jq -e "def sum(name): [.counters[].values[name]] | add; $2" "$work/stat" >/dev/null
}

shows() {
	stat_is "$@" || die "$2 is false of $(<"$work/stat")"
}

# answers HOST ARGUMENT...: succeeds if a ping from HOST with these arguments is answered in 0.2 s.
answers() {
	on "$1" ping -n -c 1 -W 0.2 "${@:2}" >/dev/null 2>&1
}

# reaches HOST ARGUMENT...: fails the case unless the first ping from HOST is answered, which shows
# that no packet is lost during address resolution.
reaches() {
	run 0 nsenter --net="/run/netns/$1" ping -n -c 1 -W 20 "${@:2}"
}

listens() {
	[[ $(on "$1" ss -Hln "$2" "sport = :$3") ]]
}

# transfer FROM TO ADDRESS [MEGABYTES]: sends random data by TCP, and compares the checksums.
transfer() {
	local family=4 address=$3

	[[ $3 != *:* ]] || family=6 address=[$3]
	head -c "${4-8}M" /dev/urandom >"$work/sent"
	start nsenter --net="/run/netns/$2" socat -u "TCP$family-LISTEN:5000,reuseaddr" "CREATE:$work/received"
	soon listens "$2" -t 5000
	run 0 nsenter --net="/run/netns/$1" socat -b 262144 -u "OPEN:$work/sent" "TCP$family:$address:5000"
	wait "$pid"
	[[ $(cksum <"$work/sent") == "$(cksum <"$work/received")" ]] || die "the transfer was damaged"
}

# member HOST GROUP: starts a receiver for the multicast GROUP, and sets $pid. The receiver
# appends datagrams to $work/heardHOST.
member() {
	local address=UDP4-RECV:5001,ip-add-membership=$2:wf0

	[[ $2 != *:* ]] || address="UDP6-RECV:5001,ipv6-join-group=[$2]:wf0"
	: >"$work/heard$1"
	start nsenter --net="/run/netns/$1" socat -u "$address" "OPEN:$work/heard$1,append"
	soon listens "$1" -u 5001
}

# cast HOST GROUP WORD: sends WORD in one UDP datagram to the address GROUP, through wf0.
cast() {
	local address=UDP4-DATAGRAM:$2:5001,broadcast

	[[ $2 != *:* ]] || address=UDP6-DATAGRAM:[$2]:5001
	on "$1" socat -u - "$address,so-bindtodevice=wf0" <<<"$3"
}

heard() {
	grep -qx "$2" "$work/heard$1"
}

# is_heard FROM GROUP TO: succeeds if host TO has received a test datagram; otherwise sends one from
# host FROM and fails. Repeat it to wait for a join.
is_heard() {
	heard "$3" trial || { cast "$1" "$2" trial && false; }
}

partitions() {
	local pkey

	needs_keys
	for pkey; do run 0 "$ctl" partition create "$pkey"; done
}
