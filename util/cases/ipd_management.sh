# shellcheck shell=bash disable=SC2016,SC2154,SC2317
# weft-ipd: address resolution, multicast groups, link changes and partitions.

case_ipd_carries_multicast_to_members_alone() {
	hosts 3
	for host in 1 2 3; do daemon $host; done
	for group in 239.5.6.7 ff15::567; do
		member 2 $group
		soon is_heard 1 $group 2
		cast 1 $group once
		cast 3 $group last
		soon heard 2 once
		soon heard 2 last
		[[ $(grep -c once "$work/heard2") == 1 ]] || die "a datagram came twice"
		shows 2 'sum("groups") == 2'
		shows 3 'sum("groups") == 1 and sum("send_only_groups") > 0 and sum("received") == 0'
		kill "$pid"
		soon stat_is 2 'sum("groups") == 1'
	done
	member 2 239.5.6.7
	member 3 239.5.6.7
	for address in 10.9.0.255 255.255.255.255 224.0.0.1; do
		cast 1 $address $address
		for host in 2 3; do soon heard $host $address; done
	done
	shows 1 'sum("received") == 0'
	end_daemons
}

case_ipd_needs_no_multicast_with_static_peers() {
	hosts 3
	for port in 1 2 3; do bridge link set dev port$port mcast_flood off; done
	for host in 1 2 3; do daemon $host --peer 10.0.0.1 --peer 10.0.0.2:30584 --peer 10.0.0.3 --peer 10.0.0.3; done
	soon answers 1 10.9.0.2
	soon answers 3 fd09::2
	transfer 1 3 10.9.0.3
	member 3 239.5.6.7
	cast 1 239.5.6.7 once
	cast 1 239.5.6.7 last
	soon heard 3 last
	[[ $(grep -c once "$work/heard3") == 1 ]] || die "a datagram did not come once"
	shows 1 'sum("groups") + sum("send_only_groups") == 0'
	kill_daemon 2
	daemon 2 --peer 10.0.0.1 --peer 10.0.0.3
	soon answers 1 10.9.0.2
	end_daemons
}

case_ipd_says_that_nobody_has_an_address() {
	hosts 1
	daemon 1
	start nsenter --net=/run/netns/1 ping -n -c 1 -W 20 fd09::7
	run 1 nsenter --net=/run/netns/1 ping -n -c 1 -W 20 10.9.0.7
	says 'Destination Host Unreachable'
	soon grep -q 'Address unreachable' "$work/started"
	shows 1 'sum("asks") == 6 and sum("unresolved") == 2 and sum("paths") == 0'
	end_daemons
}

case_ipd_recovers_from_a_flap_of_either_link() {
	hosts 3
	for host in 1 2 3; do daemon $host; done
	member 2 239.5.6.7
	reaches 1 10.9.0.2

	ip link set port2 down
	soon link_has 2 wf0 NO-CARRIER
	reaches 1 10.9.0.3
	! answers 1 10.9.0.2 || die "a host with no link answers"
	ip link set port2 up
	soon link_has 2 wf0 LOWER_UP
	soon answers 1 10.9.0.2
	soon is_heard 3 239.5.6.7 2

	on 2 ip link set wf0 down
	soon stat_is 2 'sum("groups") == 1'
	soon stat_is 1 'sum("paths") == 1'
	on 2 ip link set wf0 up
	soon answers 1 fd09::2
	: >"$work/heard2"
	soon is_heard 3 239.5.6.7 2
	transfer 1 2 10.9.0.2
	shows 2 'sum("reopened") == 0'
	end_daemons
}

case_ipd_finds_a_peer_that_restarts_or_moves() {
	hosts 3
	for host in 1 2 3; do daemon $host; done
	for ending in end_daemons kill_daemon; do
		transfer 1 2 10.9.0.2 1
		$ending 2
		daemon 2 --queues 3
		soon answers 1 10.9.0.2
	done

	on 2 ip address del 10.9.0.2/24 dev wf0
	on 3 ip address add 10.9.0.2/24 dev wf0
	soon answers 1 10.9.0.2
	transfer 1 3 10.9.0.2 1

	on 3 ip address del 10.0.0.3/24 dev eth0
	soon logged 3 'at 127.0.0.1:'
	on 3 ip address add 10.0.0.33/24 dev eth0
	soon logged 3 'at 10.0.0.33:'
	soon answers 1 10.9.0.3

	on 2 ip address add 10.9.0.1/24 dev wf0
	soon logged 1 'has our address 10.9.0.1 too'
	end_daemons
}

case_ipd_waits_for_the_fabric_and_never_runs_over_itself() {
	hosts 2
	partitions 1 2
	ip link set port1 down
	soon link_has 1 eth0 'state DOWN'
	for host in 1 2; do
		daemon $host --partition 1 --partition 2 --address 10.8.0.$host/24
	done
	ip link set port1 up
	soon answers 1 10.9.0.2
	soon answers 1 10.8.0.2
	[[ $(grep -o ', at [0-9.]*' "$work/log1" | xargs) == ', at 127.0.0.1 , at 127.0.0.1 , at 10.0.0.1 , at 10.0.0.1' ]] ||
		die "$(<"$work/log1")"
	end_daemons
}

case_ipd_keeps_partitions_apart_and_seals_them() {
	hosts 4
	partitions 0x8001 0x8002
	start_daemon 1 --name wf0 --partition 0x8001 --address 10.9.0.1/24 \
		--partition 0x8002 --address 10.9.0.11/24 --queues 2
	daemon 2 --partition 0x8001
	FI_WEFT_PARTITION=0x8002 daemon 3
	on 1 sysctl -q net.ipv4.conf.{all,wf0,wf0/8002}.rp_filter=0
	on 1 ip route add 10.9.0.3 dev wf0.8002
	reaches 1 10.9.0.2
	reaches 1 10.9.0.3
	shows 1 '[.endpoints[] | select(.keyed)] | length == 6'
	[[ $(cat /proc/"${daemons[1]}"/task/*/comm | grep -c ^queue) == 2 ]] || die "the threads are not shared"

	nft -f - <<-EOF
		table bridge tap {
			counter plain {}
			chain crossing {
				type filter hook forward priority 0
				meta l4proto udp @th,4000,64 0x5555555555555555 counter name plain
			}
		}
	EOF
	head -c 1200 /dev/zero | tr '\0' U | on 1 socat -u - UDP4-DATAGRAM:10.0.0.2:9
	reaches 1 -s 1200 -p 55 10.9.0.2
	[[ $(nft list counter bridge tap plain) == *'packets 1 '* ]] || die "$(nft list counters)"

	member 3 239.5.6.7
	run 1 nsenter --net=/run/netns/2 ping -n -c 1 -W 20 10.9.0.3
	says Unreachable
	! answers 2 10.9.0.11 || die "an address of another partition answers"
	cast 2 239.5.6.7 foreign
	cast 2 10.9.0.255 foreign
	reaches 3 10.9.0.11
	! heard 3 foreign || die "a group is heard in another partition"
	shows 3 '.endpoints[0].denied == 0'

	# A host with the same PKey but another key file must not be able to communicate.
	export FI_WEFT_PARTITION_DIR=$work/etc/others
	partitions 0x8001
	daemon 4 --partition 0x8001
	! answers 4 10.9.0.2 || die "a host with another key is answered"
	soon stat_is 2 '.endpoints[0] | .denied + .forged > 0'
	end_daemons
}

case_ipd_follows_the_key_of_a_partition() {
	hosts 2
	partitions 1 2
	for host in 1 2; do
		daemon $host --partition 1 --name other --partition 2 --address 10.8.0.$host/24
	done
	reaches 1 10.9.0.2
	start nsenter --net=/run/netns/1 ping -q -i 0.002 -s 9000 10.8.0.2
	run 0 "$ctl" partition remove 1
	for host in 1 2; do soon link_has $host wf0 NO-CARRIER; done
	logged 1 'cannot join partition 0x0001' || die "$(<"$work/log1")"
	reaches 2 10.8.0.1
	partitions 1
	soon answers 1 10.9.0.2
	transfer 2 1 10.9.0.1
	shows 1 '[.counters[].values.reopened | values] | .[0] > 0 and .[1] == 0'
	end_daemons
}

case_ipd_puts_an_interface_in_a_namespace() {
	hosts 3
	daemon 1
	daemon 2 --netns 3
	! on 2 ip link show wf0 2>/dev/null || die "the interface is on the host"
	reaches 3 10.9.0.1
	member 3 239.5.6.7
	soon is_heard 1 239.5.6.7 3
	end_daemons
}
