# shellcheck shell=bash disable=SC2016,SC2154,SC2317
# weft-ipd: traffic, offloads and queues.

case_ipd_carries_ping_and_tcp_between_three_hosts() {
	hosts 3
	daemon 1 --queues 2
	daemon 2 --queues 3
	daemon 3 --legacy
	for to in 2 3; do
		reaches 1 -s 60000 10.9.0.$to
		reaches $to fd09::1
	done
	reaches 2 10.9.0.3
	transfer 1 2 10.9.0.2 256
	shows 1 'sum("sent_offloaded") > 0 and sum("sent_bytes") > 256 * 1048576'
	shows 2 'sum("received_offloaded") > 0'
	shows 1 '[.endpoints[].peers[] | select(.state == "up").device] | unique == ["udp"]'
	transfer 2 1 fd09::1
	transfer 1 3 10.9.0.3
	transfer 3 1 10.9.0.1
	transfer 3 2 fd09::2
	shows 3 'sum("sent_offloaded") == 0 and sum("coalesced") == 0'
	for host in 1 2; do shows $host 'sum("coalesced") > 0'; done
	for host in 1 2 3; do
		shows $host 'sum("malformed_in") + sum("malformed_out") + sum("refused") + sum("failed") == 0'
		[[ $(on $host nstat -asz TcpInCsumErrors) =~ Errors\ +0\  ]] || die "host $host saw bad checksums"
	done
	run 0 nsenter --net=/run/netns/2 "$ctl" stat "${daemons[2]}"
	says 'counters of wf0 queue 2'
	says ' malformed_in=0'
	end_daemons
}

case_ipd_works_on_a_fabric_of_ipv6() {
	hosts 2 fd00:: 64
	daemon 1
	daemon 2
	logged 1 'at [fd00::1]:' || die "$(<"$work/log1")"
	reaches 1 10.9.0.2
	transfer 2 1 fd09::1
	end_daemons
}

# Host 2 routes to an interface with no offloads, so the kernel must finish and check each checksum.
case_ipd_follows_routes_and_its_offloads_survive_a_router() {
	hosts 3
	daemon 1
	daemon 2
	on 2 ip link add far type veth peer name far netns /run/netns/3
	for host in 2 3; do
		on $host ip address add 10.8.0.$host/24 dev far
		on $host ip address add fd08::$host/64 dev far nodad
		on $host ethtool -K far tx off rx off tso off gro on >/dev/null
		on $host ip link set far up
	done
	on 2 sysctl -q net.ipv4.ip_forward=1 net.ipv6.conf.all.forwarding=1
	on 1 ip route add 10.8.0.0/24 via 10.9.0.2
	on 1 ip route add fd08::/64 via fd09::2
	on 3 ip route add 10.9.0.0/24 via 10.8.0.2
	on 3 ip route add fd09::/64 via fd08::2
	for address in 10.8.0.3 fd08::3; do
		soon answers 1 $address
		transfer 1 3 $address
	done
	transfer 3 1 10.9.0.1
	on 1 ip route replace 10.8.0.0/24 via inet6 fd09::2
	sleep 1.1
	reaches 1 10.8.0.3
	end_daemons
}

case_ipd_keeps_a_flow_on_one_queue_in_both_directions() {
	local busy='[.counters[] | select(.title | contains("queue")) | .values | [.sent > 50, .received > 50]]'

	hosts 2
	daemon 1 --queues 4
	daemon 2 --queues 4
	transfer 1 2 10.9.0.2 64
	for host in 1 2; do
		shows $host "$busy | sort == [[false, false], [false, false], [false, false], [true, true]]"
	done
	for _ in {1..40}; do on 1 socat -u /dev/null TCP4:10.9.0.2:5002 2>/dev/null || true; done
	shows 1 '[.counters[] | select(.title | contains("queue")) | select(.values.received > 0)] | length > 2'
	end_daemons
}

case_ipd_follows_the_mtu_and_tells_senders_of_a_smaller_one() {
	hosts 2
	daemon 1 --mtu 9000
	daemon 2
	reaches 1 10.9.0.2
	for address in 10.9.0.2 fd09::2; do
		run 1 nsenter --net=/run/netns/1 ping -n -c 1 -W 20 -s 10000 $address
		says 1500
		reaches 1 -s 10000 $address
	done
	shows 2 'sum("oversized_in") == 2'

	for host in 1 2; do on $host ip link set wf0 mtu 65535; done
	soon logged 2 'packets of more than 64504 bytes are dropped'
	soon answers 2 -M 'do' -s 64476 10.9.0.1
	run 1 nsenter --net=/run/netns/2 ping -n -c 1 -W 20 -M 'do' -s 64477 10.9.0.1
	says 64504
	shows 2 'sum("oversized_out") == 1'
	transfer 2 1 fd09::1

	for host in 1 2; do on $host ip link set eth0 mtu 1000; done
	transfer 1 2 10.9.0.2
	end_daemons
}

case_ipd_lets_no_stuck_peer_hold_another_up() {
	hosts 3
	for host in 1 2 3; do daemon $host --queues 1; done
	# Host 2 has not replied, so on the loop's first pass the data queues are not connected yet.
	# On the second pass they are.
	member 2 239.5.6.7
	cast 1 10.9.0.2 first
	soon heard 2 first
	for sign in 'sum("stuck") > 0' 'sum("no_room") + ([.endpoints[].dropped] | add) > 0'; do
		kill -STOP "${daemons[2]}"
		head -c 16M /dev/zero | on 1 socat -b 1400 -u - UDP4-DATAGRAM:10.9.0.2:9
		transfer 1 3 10.9.0.3
		soon stat_is 1 "$sign and all(.endpoints[]; .transmits == 0)"
		kill -CONT "${daemons[2]}"
		soon answers 1 10.9.0.2
		transfer 1 2 10.9.0.2
	done
	end_daemons
}

switches_of() {
	cat /proc/"$1"/task/*/status | awk '/^voluntary_ctxt/ { sum += $2 } END { print sum }'
}

all_asleep() {
	! cat /proc/"$1"/task/*/stat | grep -qv ') S '
}

# An idle daemon still wakes for its one-second tick.
case_ipd_sleeps_when_it_is_idle() {
	local before start

	hosts 2
	daemon 1 --queues 1
	daemon 2 --queues 1
	transfer 1 2 10.9.0.2
	sleep 0.5
	start=$SECONDS before=$(switches_of "${daemons[1]}")
	for _ in {1..10}; do
		soon all_asleep "${daemons[1]}"
		sleep 0.1
	done
	(($(switches_of "${daemons[1]}") - before < 100 * (SECONDS - start + 1))) || die "it keeps waking"
	end_daemons
}
