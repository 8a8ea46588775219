# shellcheck shell=bash disable=SC2016,SC2154,SC2317
# weftctl devices, and the choice of interfaces.

case_loopback_is_the_last_resort() {
	chooses 127.0.0.1/8 ''
	nic eth0 10.0.0.1/24
	chooses 10.0.0.1/24 'other hosts'
	ip link set eth0-far down
	chooses 127.0.0.1/8 'is up'
	ip link set lo down
	ip link del eth0
	ip addr flush lo
	run 0 "$ctl" devices
	says 'No address is usable'
}

case_tunnels_and_container_bridges_rank_after_networks() {
	needs libnl
	bridge_of docker0 172.17.0.1/16
	chooses 172.17.0.1/16 'other hosts'
	ip link add vx0 type vxlan id 1 dstport 4789 || skip "the kernel has no VXLAN"
	address vx0 10.1.0.1/24
	ip route add default dev vx0
	chooses 10.1.0.1/24 'other hosts'
	nic bmc0 169.254.0.2/16
	nic eth0 fd00::1/64
	chooses fd00::1/64 'other hosts'
	holds '[.interfaces[] | select(.usable) | .kind] ==
		["network", "link-local", "tunnel", "host-only", "loopback", "loopback"]'
}

case_a_bridge_is_a_network_with_a_real_port_or_the_default_route() {
	local kind='any(.interfaces[]; .address == "10.2.0.1/24" and .kind == $kind)'

	needs libnl
	bridge_of br0 10.2.0.1/24
	run 0 "$ctl" devices --json
	holds --arg kind host-only "$kind"
	ip route add default via 10.2.0.254
	run 0 "$ctl" devices --json
	holds --arg kind network "$kind"
	ip route del default
	nic eth0
	ip link add mv0 link eth0 type macvlan || skip "the kernel has no macvlan"
	ip link set mv0 master br0
	run 0 "$ctl" devices --json
	holds --arg kind network "$kind"
}

case_equals_are_settled_by_family_route_and_order() {
	needs libnl
	nic eth0 fd00::1/64
	nic eth1 10.0.1.1/24
	chooses 10.0.1.1/24 IPv4
	nic eth2 10.0.2.1/24
	chooses 10.0.1.1/24 'first of equals'
	ip route add default via 10.0.2.254
	chooses 10.0.2.1/24 'default route'
}

case_the_faster_link_wins() {
	needs libnl
	# A bridge takes its speed from its ports, so this empty bridge reports no speed.
	ip link add br0 type bridge || skip "the kernel has no bridges"
	nic eth1 10.0.1.1/24
	address br0 10.0.0.1/24
	ip route add default dev br0 metric 1
	ip route add default dev eth1 metric 2
	has_carrier br0 || skip "an empty bridge has no carrier here"
	chooses 10.0.1.1/24 fastest
}

case_an_ipv6_address_must_be_fit_to_publish() {
	needs libnl
	nic eth0 fe80::1/64
	ip addr add fd00::1/64 dev eth0 nodad preferred_lft 0
	echo 1000 >/proc/sys/net/ipv6/conf/eth0/dad_transmits || skip "/proc/sys is read-only"
	ip addr add fd00::2/64 dev eth0
	chooses fe80::1/64 'other hosts'
	holds '[.interfaces[] | select(.address // "" | test("^fd00::./")) | .reason] |
		(map(test("deprecated|tentative")) == [true, true])'
	address eth0 fd00::3/64
	chooses fd00::3/64 ''
}

# Describes a machine with two CPU packages, each with one processor, local memory and one NIC.
two_packages() {
	local i sets

	echo '<?xml version="1.0" encoding="UTF-8"?>'
	echo '<topology version="2.0">'
	sets='cpuset="0x3" complete_cpuset="0x3" nodeset="0x3" complete_nodeset="0x3"'
	echo "<object type=\"Machine\" os_index=\"0\" $sets>"
	for i in 0 1; do
		sets=${sets//0x?/0x$((1 << i))}
		echo "<object type=\"Package\" os_index=\"$i\" $sets>"
		echo "<object type=\"NUMANode\" os_index=\"$i\" $sets/>"
		echo "<object type=\"PU\" os_index=\"$i\" $sets/>"
		echo "<object type=\"OSDev\" name=\"eth$i\" osdev_type=\"2\"/>"
		echo '</object>'
	done
	echo '</object>'
	echo '</topology>'
}

case_the_nic_near_the_caller_wins_and_topology_loads_only_if_it_can_matter() {
	needs libnl
	needs hwloc
	{ taskset -c 0 true && taskset -c 1 true; } || skip "processors 0 and 1 are needed"
	two_packages >"$work/topology.xml"
	export HWLOC_XMLFILE=$work/topology.xml
	loads() {
		FI_LOG_LEVEL=info "$@" "$ctl" devices 2>&1 | grep -ac 'hwloc has loaded' || true
	}

	nic eth0 10.0.0.1/24
	[[ $(loads taskset -c 1) == 0 ]] || die "the topology was loaded for one NIC"
	nic eth1 10.0.1.1/24
	ip route add default via 10.0.0.254
	chooses 10.0.1.1/24 near taskset -c 1
	chooses 10.0.0.1/24 near taskset -c 0
	chooses 10.0.0.1/24 'default route' taskset -c 0,1
	[[ $(loads taskset -c 1) == 1 ]] || die "the topology was not loaded once"
}

case_the_variable_chooses_by_name_or_network_in_order() {
	needs libnl
	nic eth0 10.0.0.1/24
	nic eth1 10.0.1.1/24 10.0.1.129/25 fd00:0:0:1::1/64
	chooses 10.0.1.1/24 'first in' env FI_WEFT_IFACE=absent,eth1,eth0
	chooses 10.0.1.129/25 'first in' env FI_WEFT_IFACE='10.0.1.128/25, eth0'
	chooses 10.0.0.1/24 'only usable' env FI_WEFT_IFACE=10.0.0.1
	chooses fd00:0:0:1::1/64 'first in' env FI_WEFT_IFACE=fd00::/63,eth0
	chooses 127.0.0.1/8 '' env FI_WEFT_IFACE=lo
	ip link set eth1-far down
	chooses 10.0.0.1/24 'is up' env FI_WEFT_IFACE=eth1,eth0
}

case_the_variable_takes_every_name_that_ip_addr_shows() {
	local long=enx0123456789abcdef0123456789 name

	needs libnl
	nic eth0 10.0.0.1/24
	nic eth1 10.0.1.1/24
	ip addr add 10.0.2.1/24 dev eth1 label eth1:1
	ip link property add dev eth1 altname enp1s0 altname $long
	for name in "$(ip -brief addr show eth1 | cut -d ' ' -f 1)" eth1@if5 eth1: enp1s0 $long \
		'"eth1"' $' \'absent, eth1\'\r'; do
		chooses 10.0.1.1/24 '' env FI_WEFT_IFACE="$name"
	done
	chooses 10.0.2.1/24 'only usable' env FI_WEFT_IFACE=eth1:1
	for name in eth1:2 eth@if5 enp1s; do
		run 1 env FI_WEFT_IFACE=$name "$ctl" devices --json
		holds '.error | contains("matches no") and contains("eth1:1 10.0.2.1/24")'
	done
}

case_a_bad_variable_is_reported_with_what_exists() {
	local value

	nic eth0 10.0.0.1/24
	for value in 10.0.0.0/33 10.0.0/8 eth0/8 fd00::/129 10.0.0.0/ 10.0.0.0/1K ',' \
		fd00:::1 eth0:of-16-bytes "$(printf %0128d 0)"; do
		run 1 env FI_WEFT_IFACE="$value" "$ctl" devices --json
		holds '.error | contains("is not valid") and contains("eth0 10.0.0.1/24")'
	done
	for value in 7000 7001-7000 0-5 1-65536 1K-2K -5 5- 1-2-3; do
		run 1 env FI_WEFT_PORT_RANGE="$value" "$ctl" devices --json
		holds '.error | contains("FI_WEFT_PORT_RANGE") and contains("LOW-HIGH")'
	done
	run 0 "$ctl" devices --json
	if ! jq -e .libnl "$work/out" >/dev/null; then
		run 1 env FI_WEFT_IFACE=eth0 "$ctl" devices
		says 'built without libnl'
		return
	fi
	for value in eth1 10.0.0.2/31 fd00::/64 eth0-far; do
		run 1 env FI_WEFT_IFACE="$value" "$ctl" devices --json
		holds '(.error | contains("matches no") and contains("eth0 10.0.0.1/24")) and
			all(.interfaces[]; .chosen | not)'
	done
}
