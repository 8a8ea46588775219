# shellcheck shell=bash disable=SC2016,SC2154,SC2317
# weft-ipd: its command line, privileges and shutdown.

# refuses STATUS WORDS ARGUMENT...: weft-ipd must exit with STATUS, print WORDS, and leave no
# interface behind.
refuses() {
	run "$1" nsenter --net=/run/netns/1 "$ipd" "${@:3}"
	says "$2"
	[[ $(on 1 ip -o link | wc -l) == "$links" ]] || die "an interface is left: $(on 1 ip link)"
}

case_ipd_refuses_bad_input_and_leaves_nothing() {
	local links

	hosts 1
	links=$(on 1 ip -o link | wc -l)
	refuses 0 'usage: weft-ipd' --help
	refuses 2 'needs a --name'
	refuses 2 'needs a value' --name
	refuses 2 'no option --colour' --name a --colour
	refuses 2 'belongs to no option' --name a b
	for name in '' a/b 'a b' wf%d .. sixteen-letters- $'\e[m'; do refuses 2 '--name takes' --name "$name"; done
	for address in 10.9.0.1 10.9.0.1/33 10.9.0/24 224.0.0.1/24 ::/64 ::ffff:10.9.0.1/96 host/24; do
		refuses 2 "not \"$address\"" --name a --address $address
	done
	for pkey in 0 010 0x10000 blue; do refuses 2 'takes a PKey' --name a --partition $pkey; done
	for peer in '' :1 '[::1' 10.0.0.2:0 10.0.0.2:x; do refuses 2 '--peer takes' --name a --peer "$peer"; done
	refuses 2 'no single host' --name a --peer 239.1.1.1
	refuses 1 'IP family of the first' --name a --peer 10.0.0.2 --peer fd00::2
	refuses 2 'from 68 to 64504' --name a --mtu 64505
	refuses 2 'IPv6 needs an MTU of 1280' --name a --mtu 1279 --address fd09::1/64
	refuses 2 'from 1 to 64' --name a --queues 65
	refuses 2 'does not go with' --name a --legacy --queues 2
	refuses 2 'eleven-long.0002 is too long' --name eleven-long --partition 1 --partition 2
	refuses 1 'a --partition each' --name a --name b
	refuses 1 'another interface has that name' --name eth0
	refuses 1 'another interface has that name' --name a --partition 1 --name a --partition 2
	refuses 1 'cannot give a the address 10.9.0.1' --name a --address 10.9.0.1/24 --address 10.9.0.1/24
	refuses 1 'cannot enter the network namespace /run/netns/none' --name a --netns none
	refuses 1 'no user "no one"' --name a --user 'no one'
	refuses 1 'cannot join partition 0x0007' --name a --partition 7
	FI_WEFT_IFACE=none refuses 1 FI_WEFT_IFACE --name a
	FI_WEFT_DEVICES=shm refuses 1 multicast --name a
	run 1 nsenter --net=/run/netns/1 setpriv --bounding-set -net_admin "$ipd" --name a
	says CAP_NET_ADMIN

	daemon 1 --port 7000
	links=$((links + 1))
	refuses 1 'port 7000' --name a --port 7000
	end_daemons
	! on 1 ip link show wf0 2>/dev/null || die "the interface is left"
	[[ $(on 1 ip maddress) != *239.119* && ! $(on 1 ss -Hlntu) ]] || die "a socket is left"
}

case_ipd_ends_with_its_last_interface() {
	local status=0

	hosts 2
	partitions 1
	for host in 1 2; do daemon $host --name other --partition 1 --address 10.8.0.$host/24; done
	on 1 ip link del other
	soon stat_is 1 'all(.endpoints[]; .keyed | not)'
	reaches 2 10.9.0.1
	on 1 ip link del wf0
	wait "${daemons[1]}" || status=$?
	if ((status != 1)) || ! logged 1 'wf0 has been deleted'; then die "$status: $(<"$work/log1")"; fi
}

case_ipd_falls_back_where_weft_has_too_few_endpoints() {
	hosts 2
	FI_WEFT_PORT_RANGE=7000-7002 daemon 1 --queues 4
	daemon 2
	logged 1 'too few for 4 queues' || die "$(<"$work/log1")"
	transfer 1 2 10.9.0.2
	shows 1 'sum("sent_offloaded") == 0 and (.endpoints | length == 2)'
	end_daemons
}

case_ipd_drops_its_privileges_and_tells_systemd() {
	hosts 2
	export FI_WEFT_DEVICES=shm,udp
	start socat -u "UNIX-RECV:$work/notify" "CREATE:$work/told"
	soon test -S "$work/notify"
	NOTIFY_SOCKET=$work/notify daemon 1
	soon grep -qx READY=1 "$work/told"
	[[ $(grep -hE '^(Cap(Inh|Prm|Eff|Amb)|NoNewPrivs):' /proc/"${daemons[1]}"/task/*/status | cut -f 2 | sort -u |
		xargs) == '0000000000000000 1' ]] || die "$(grep -h ^Cap /proc/"${daemons[1]}"/task/*/status)"
	grep -qx "ExecStart=.*/bin/weft-ipd .*" "$prefix/lib/systemd/system/weft-ipd@.service" || die "no unit"
	end_daemons
}

case_ipd_becomes_a_member_of_a_tenants_partition() {
	hosts 2
	copy_prefix
	ipd=$work/bin/weft-ipd
	setpriv --reuid "$NOBODY" true || skip "only root can be another user"
	needs_keys
	run 0 "$ctl" partition create --owner nobody 5
	run 1 nsenter --net=/run/netns/1 "$ipd" --name wf0 --partition 5
	says '--user can make it a member'
	# The leak checker cannot inspect a process that has changed its user.
	export ASAN_OPTIONS=detect_leaks=0
	for host in 1 2; do daemon $host --partition 5 --user nobody; done
	[[ $(ps -o uid= -p "${daemons[1]}") -eq $NOBODY ]] || die "it has not changed its user"
	reaches 1 10.9.0.2
	run 0 nsenter --net=/run/netns/1 setpriv --reuid "$NOBODY" "$ctl" stat "${daemons[1]}"
	says 'counters of wf0'
	end_daemons
}
