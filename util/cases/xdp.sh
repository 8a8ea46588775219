# shellcheck shell=bash disable=SC2016,SC2154,SC2317
# weftctl and the xdp device.

needs_xdp() {
	needs libnl
	[[ $(</proc/self/uid_map) == *4294967295 ]] || skip "only the machine's own root may use xdp"
}

is_running() {
	[[ $("${@:2}" ip link show "$1") == *"state UP"* ]]
}

has_program() {
	[[ $(ip link show "$1") == *xdp* ]]
}

# xdp_adapter FILTER [COMMAND PREFIX]...: weftctl devices must list exactly one xdp adapter, which
# matches the jq FILTER.
xdp_adapter() {
	run 0 "${@:2}" "$ctl" devices --json
	holds "[.adapters[] | select(.device == \"xdp\")] | length == 1 and (.[0] | $1)"
}

case_devices_says_whether_xdp_can_be_used() {
	needs_xdp
	nic eth0 10.0.0.1/24
	soon is_running eth0
	xdp_adapter '.name == "eth0" and .usable and (.allowed | not) and (.detail | contains("1 queue"))'
	xdp_adapter '.usable and .allowed' env FI_WEFT_DEVICES=shm,xdp
	xdp_adapter '.flaw == "the process lacks CAP_NET_RAW"' setpriv --bounding-set -net_raw
	xdp_adapter '(.usable | not) and (.flaw | contains("CAP_IPC_LOCK"))' \
		prlimit --memlock=65536 setpriv --bounding-set -ipc_lock
	xdp_adapter '.usable | not' unshare -r
}

case_the_doctor_tries_xdp_without_touching_the_interface() {
	needs_xdp
	nic eth0 10.0.0.1/24
	soon is_running eth0
	run 0 env FI_WEFT_DEVICES=xdp FI_LOG_LEVEL=info "$ctl" doctor --json
	! grep -q 'AF_XDP on eth0' "$work/err" || die "the doctor attached a program to eth0"
	finds xdp ok 'eth0: veth'
	finds xdp ok intact
	run 0 env FI_WEFT_DEVICES=xdp setpriv --bounding-set -sys_admin "$ctl" doctor --json
	finds xdp ok 'no transfer was tried'
}

case_the_doctor_names_the_privilege_that_xdp_lacks() {
	needs_xdp
	nic eth0 10.0.0.1/24
	soon is_running eth0
	run 0 env FI_WEFT_DEVICES=xdp,udp setpriv --bounding-set -bpf,-sys_admin "$ctl" doctor --json
	finds xdp warning 'lacks CAP_BPF'
	run 1 env FI_WEFT_DEVICES=shm,xdp setpriv --bounding-set -net_admin "$ctl" doctor --json
	finds endpoint failure 'lacks CAP_NET_ADMIN'
}

case_ping_goes_by_xdp_and_leaves_no_program() {
	needs_xdp
	other_host 10.0.0.1/24 10.0.0.2/24
	soon is_running eth0
	soon is_running eth0 "${there[@]}"
	export FI_WEFT_DEVICES=xdp
	listen "$ctl" ping --listen
	has_program eth0 || die "eth0 has no program"
	xdp_adapter '.usable and (.detail | contains("in use by weft"))'
	run 0 "${there[@]}" "$ctl" ping --json 10.0.0.1
	holds '.device == "xdp"'
	wait "$pid"
	! has_program eth0 || die "a program has stayed on eth0"
}
