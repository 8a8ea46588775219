# shellcheck shell=bash disable=SC2016,SC2154,SC2317
# weftctl ping.

case_ping_reaches_a_neighbour() {
	listen "$ctl" ping --listen 127.0.0.1:7000
	run 0 "$ctl" ping --json -c 30 -s 300000 127.0.0.1:7000
	holds '.device == "shm" and .peer == "fi_sockaddr_in://127.0.0.1:7000" and
		.small.count == 30 and .large.count == 20 and .large.bytes == 300000 and
		.small.least_us > 0 and .small.least_us <= .small.median_us and
		.small.median_us <= .small.most_us and .bandwidth_mb_s > 0'
	wait "$pid" || die "the listener failed: $(<"$work/started")"
	grep -q 'echoed 51 messages' "$work/started" || die "$(<"$work/started")"
}

case_ping_reaches_another_host() {
	other_host 10.0.0.1/24 10.0.0.2/24
	listen "${there[@]}" "$ctl" ping --listen
	run 0 "$ctl" ping --json 10.0.0.2
	holds '.device == "tcp" and .datagram_max <= 1460'
	wait "$pid" || die "the listener failed: $(<"$work/started")"
	listen "${there[@]}" "$ctl" ping --listen
	run 0 env FI_WEFT_DEVICES=shm,udp "$ctl" ping --json 10.0.0.2
	holds '.device == "udp" and .datagram_max > 1000 and .datagram_max <= 1472'
	wait "$pid" || die "the listener failed: $(<"$work/started")"
}

case_ping_reaches_a_host_that_has_only_ipv6() {
	other_host fd00::1/64 fd00::2/64
	listen "${there[@]}" "$ctl" ping --listen :7000
	run 0 "$ctl" ping '[fd00::2]:7000'
	says 'fi_sockaddr_in6://[fd00::2]:7000 answers over tcp'
	wait "$pid" || die "the listener failed: $(<"$work/started")"
}

case_ping_counts_what_it_sends_again() {
	other_host 10.0.0.1/24 10.0.0.2/24
	"${there[@]}" nft 'add table inet f; add chain inet f i { type filter hook input priority 0; };
		add rule inet f i meta l4proto udp numgen inc mod 10 == 9 drop' || skip "no nftables"
	listen "${there[@]}" "$ctl" ping --listen
	run 0 env FI_WEFT_DEVICES=udp "$ctl" ping --json -c 30 -s 100000 10.0.0.2
	holds '.retransmissions + .probes > 0'

	wait "$pid"
	"${there[@]}" nft 'add rule inet f i meta l4proto tcp meta length gt 1000 numgen inc mod 20 == 9 drop'
	listen "${there[@]}" "$ctl" ping --listen
	run 0 "$ctl" ping --json -c 30 -s 100000 10.0.0.2
	holds '.device == "tcp" and .retransmissions > 0'
}

case_a_failed_ping_names_the_address_and_a_cause() {
	run 1 "$ctl" ping 127.0.0.1:7000
	says 'fi_sockaddr_in://127.0.0.1:7000'
	says 'Nothing listens'
	run 1 "$ctl" ping --listen -t 1
	says 'nothing came for 1 s'
	listen "$ctl" ping --listen
	run 1 "$ctl" ping --listen
	says 'cannot listen on port 7471'
	run 1 "$ctl" ping --json 10.0.9.9
	holds '.error | contains("10.0.9.9:7471") and contains("No route leads")'
}

case_a_failed_ping_to_another_host_tells_a_closed_port_from_a_firewall() {
	other_host 10.0.0.1/24 10.0.0.2/24
	run 1 "$ctl" ping 10.0.0.2
	says '10.0.0.2:7471'
	says 'Nothing listens'
	"${there[@]}" nft 'add table inet f; add chain inet f i { type filter hook input priority 0; };
		add rule inet f i meta l4proto { tcp, udp } drop' || skip "no nftables"
	run 1 "$ctl" ping -t 1 10.0.0.2
	says '10.0.0.2:7471'
	says 'firewall drops TCP and UDP'
}
