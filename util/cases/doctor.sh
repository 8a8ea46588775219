# shellcheck shell=bash disable=SC2016,SC2154,SC2317
# weftctl doctor.

case_the_doctor_tries_each_device() {
	nic eth0 10.0.0.1/24
	run 0 env FI_WEFT_DEVICES=udp,shm "$ctl" devices --json
	holds '.devices == ["udp", "shm"]'
	run 0 "$ctl" devices --json
	holds '.devices - ["verbs"] == ["shm", "tcp", "udp"]'
	run 0 "$ctl" devices
	says 'by a TCP connection'
	run 0 env FI_PROVIDER_PATH="$prefix/lib/libfabric" FI_WEFT_MR_MODE=LOCAL "$ctl" doctor --json
	holds .works
	finds provider ok 'loads weft'
	finds interface ok '10.0.0.1/24 on eth0'
	finds shm ok intact
	finds tcp ok intact
	finds udp ok intact
}

case_the_doctor_fails_when_no_device_carries_anything() {
	nft 'add table inet f; add chain inet f i { type filter hook input priority 0; };
		add rule inet f i meta l4proto udp drop' || skip "no nftables"
	run 0 "$ctl" doctor --json
	finds udp warning firewall
	finds tcp ok intact
	run 1 env FI_WEFT_DEVICES=udp "$ctl" doctor --json
	finds devices failure 'no allowed device'
}

case_the_doctor_warns_of_a_firewall_against_tcp() {
	nft 'add table inet f; add chain inet f i { type filter hook input priority 0; };
		add rule inet f i meta l4proto tcp reject with tcp reset' || skip "no nftables"
	run 0 "$ctl" doctor --json
	finds tcp warning firewall
	finds udp ok intact
}

case_the_doctor_warns_and_still_passes() {
	nic eth0 10.0.0.1/24
	ip link set eth0-far down
	run 0 prlimit --nofile=200 env FI_WEFT_EAGER=1 FI_WEFT_UDP_OFFLOAD=Off FI_PROVIDER=tcp \
		"$ctl" doctor --json
	holds .works
	finds provider warning "FI_PROVIDER_PATH=$prefix/lib/libfabric FI_PROVIDER=weft"
	finds variables warning 'no variable FI_WEFT_EAGER, so it does nothing: the nearest is FI_WEFT_EAGER_MAX'
	finds interface warning 'loopback'
	finds link warning 'eth0 has 10.0.0.1/24'
	finds offload warning 'FI_WEFT_UDP_OFFLOAD'
	finds descriptors warning 200
}

case_the_doctor_fails_when_weft_cannot_work() {
	run 1 env FI_PROVIDER_PATH="$work" "$ctl" doctor --json
	holds '.works | not'
	finds provider failure "export FI_PROVIDER_PATH=$prefix/lib/libfabric"
	run 1 env FI_WEFT_EAGER_MAX=1x "$ctl" doctor --json
	finds variables failure 'FI_WEFT_EAGER_MAX="1x"'
	run 1 env FI_WEFT_MR_MODE=nonsense "$ctl" doctor --json
	finds variables failure FI_WEFT_MR_MODE
	run 1 env FI_WEFT_IFACE=absent "$ctl" doctor --json
	finds variables failure FI_WEFT_IFACE
	listen "$ctl" ping --listen
	run 1 env FI_WEFT_PORT_RANGE=7471-7471 "$ctl" doctor
	says 'every port of FI_WEFT_PORT_RANGE=7471-7471 is taken'
	says 'weft cannot work here'
}
