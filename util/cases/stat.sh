# shellcheck shell=bash disable=SC2016,SC2154,SC2317
# weftctl stat.

case_stat_shows_a_running_process() {
	local listener

	nic eth0 10.0.0.1/24
	listen "$ctl" ping --listen
	listener=$pid
	run 0 "$ctl" stat --json "$listener"
	holds --argjson pid "$listener" '.pid == $pid and (.endpoints | length == 1) and
		(.endpoints[0] | .address == "fi_sockaddr_in://10.0.0.1:7471" and .interface == "eth0" and
		.mtu == 1500 and .receives == 1 and .peers == [] and (.link_down | not))'
	start "$ctl" ping -c 1000000 10.0.0.1
	has_peer() {
		"$ctl" stat --json "$listener" | jq -e '.endpoints[0].peers[0].state == "up"' >/dev/null
	}
	soon has_peer
	kill -STOP "$pid"
	run 0 "$ctl" stat --json "$listener"
	holds '.endpoints[0].peers | length == 1 and .[0].device == "shm"'
	run 0 "$ctl" stat "$listener"
	says 'endpoint fi_sockaddr_in://10.0.0.1:7471 on eth0'
	says ' shm '
}

case_stat_shows_a_peer_over_tcp() {
	local listener

	other_host 10.0.0.1/24 10.0.0.2/24
	listen "$ctl" ping --listen
	listener=$pid
	start "${there[@]}" "$ctl" ping -c 1000000 10.0.0.1
	has_traffic() {
		"$ctl" stat --json "$listener" | jq -e '.endpoints[0].peers[0].bytes_sent > 1000' >/dev/null
	}
	soon has_traffic
	kill -STOP "$pid"
	run 0 "$ctl" stat --json "$listener"
	holds '.endpoints[0].peers[0] | .device == "tcp" and .bytes_received > 0 and .rtt_ns > 0 and .window > 0'
}

case_stat_finds_a_process_in_another_pid_namespace() {
	listen unshare -p --kill-child "$ctl" ping --listen
	run 0 "$ctl" stat --json "$(pgrep -P "$pid")"
	holds '.endpoints | length == 1'
}

case_stat_says_why_it_cannot_ask() {
	start true
	wait "$pid"
	run 1 "$ctl" stat "$pid"
	says "there is no process $pid"
	run 1 "$ctl" stat $$
	says 'no enabled weft endpoint'

	listen "$ctl" ping --listen
	kill -STOP "$pid"
	run 1 "$ctl" stat --json "$pid"
	holds '.error | contains("is stopped")'
	kill -CONT "$pid"
	run 0 "$ctl" stat "$pid"
	run 1 unshare -n "$ctl" stat "$pid"
	says 'another network namespace'
}

case_stat_is_for_the_owner_alone() {
	local nobody=(setpriv --reuid "$NOBODY" --regid "$NOBODY" --clear-groups)

	copy_prefix
	"${nobody[@]}" "$work/bin/weftctl" --help >/dev/null || skip "only root can be another user"

	listen "$ctl" ping --listen
	run 1 "${nobody[@]}" "$work/bin/weftctl" stat "$pid"
	says 'another user'
	listen "${nobody[@]}" "$work/bin/weftctl" ping --listen :0
	run 1 "$ctl" stat "$pid"
	says 'another user'
	run 0 "${nobody[@]}" "$work/bin/weftctl" stat "$pid"
}
