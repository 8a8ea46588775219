# shellcheck shell=bash disable=SC2016,SC2154,SC2317
# weftctl: its command line, its output, and how it finds the provider.

case_every_command_has_help_and_refuses_nonsense() {
	local command words

	run 0 "$ctl" --help
	for command in devices stat ping doctor partition\ {create,list,check,remove}; do
		# shellcheck disable=SC2086
		run 0 "$ctl" $command --help
		says "usage: weftctl $command [--json]"
	done
	for words in '' nonsense 'devices extra' 'devices --count 1' stat 'stat 0' 'stat 1x' ping \
		'ping :1' 'ping [::1' 'ping 127.0.0.1:0' 'ping 127.0.0.1:65536' 'ping -c 0 127.0.0.1' \
		ping\ -s\ {16777217,17M,1.000,1e3,K,0x10,1KK,nan}\ 127.0.0.1 \
		'ping --listen -c 1' 'doctor -x' partition \
		'partition stat' 'partition list 1' 'partition remove -g 1 1' 'partition check' \
		partition\ create\ {,0,0x,0x0,010,65536,0x10000,800a,0x1g,'1 2','-o no:body 1'} \
		partition\ create\ {'-g 4294967295 1','-Z a_type_t 1'}; do
		# shellcheck disable=SC2086
		run 2 "$ctl" $words --json
		holds '.error | length > 0'
	done
	run 1 sh -c '"$0" devices >/dev/full' "$ctl"
}

case_any_text_is_escaped_or_sanitized() {
	local name=$'a"\\\e\xff\xc3\xa9\xf0\x9f\x98\x80'

	ip link add "$name" type veth peer name far
	run 0 "$ctl" devices --json
	holds 'any(.interfaces[]; .name == "a\"\\\u001b\ufffd\u00e9\ud83d\ude00")'
	run 0 "$ctl" devices
	says 'a"\????????'
	run 2 "$ctl" $'\e[2J\n.'
	says '"?[2J?."'
}

case_arguments_are_read_as_scripts_give_them() {
	local size

	for size in 1536 1.5K '1.5 kib' 1536B; do
		listen "$ctl" ping --listen
		run 0 "$ctl" ping --json -c ' 1' -s "$size" $'127.0.0.1\r'
		holds '[.. | numbers] | any(. == 1536)'
		wait "$pid"
	done
	listen "$ctl" ping --listen
	run 0 "$ctl" stat "  $pid" $'--json\r'
	run 0 env FI_WEFT_DEVICE=udp "$ctl" devices
	says 'the nearest is FI_WEFT_DEVICES'
}

case_a_moved_prefix_finds_its_own_provider() {
	copy_prefix
	listen "$work/bin/weftctl" ping --listen
	grep -qF "$work/lib/libfabric/libweft-fi.so" "/proc/$pid/maps" || die "another was loaded"
}
