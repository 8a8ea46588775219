# shellcheck shell=bash disable=SC2016,SC2154,SC2317
# weftctl partition, and what the other commands report about keys.

needs_keys() {
	run 0 "$ctl" doctor --json
	! grep -q 'without OpenSSL' "$work/out" || skip "weft was built without OpenSSL"
}

# Sets $member and $stranger to command prefixes that run as a user in group 60000, and as a
# user outside that group.
two_users() {
	member=(setpriv --reuid 60001 --regid 60001 --groups 60000)
	stranger=(setpriv --reuid 60002 --regid 60002 --clear-groups)
	copy_prefix
	"${member[@]}" "$ctl" --help >/dev/null || skip "only root can be another user"
}

case_a_partition_is_created_listed_checked_and_removed() {
	local key=$FI_WEFT_PARTITION_DIR/80ab.key

	needs_keys
	run 0 "$ctl" partition list --json
	holds '.partitions == [] and .directory == env.FI_WEFT_PARTITION_DIR'
	run 0 env -u FI_WEFT_PARTITION_DIR "$ctl" partition list --json
	holds '.directory == "/etc/weft/partitions"'
	run 0 "$ctl" partition create --json 0X80AB
	holds --arg key "$key" '.pkey == "0x80ab" and .usable and .path == $key and .warning == null'
	[[ $(<"$key") =~ ^[0-9a-f]{64}$ && $(stat -c %s "$key") == 65 ]] || die "it holds $(<"$key")"
	run 0 "$ctl" partition create 10
	! cmp -s "$key" "${key/80ab/000a}" || die "two partitions have one key"
	touch "$FI_WEFT_PARTITION_DIR"/{0000.key,80AC.key,1.key,80ab.key~,README}
	run 0 "$ctl" --json partition list
	holds '[.partitions[].pkey] == ["0x000a", "0x80ab"]'
	run 0 env FI_WEFT_PARTITION=10 "$ctl" partition check
	says 'you may use partition 0x000a'
	run 0 "$ctl" partition remove 0x80ab
	run 1 "$ctl" partition check --json 0x80ab
	holds '(.usable | not) and (.error | contains("80ab.key does not exist"))'
	run 1 "$ctl" partition remove 0x80ab
	says 'No such file'
}

case_partition_create_has_safe_modes_whatever_the_umask() {
	local mask

	needs_keys
	for mask in 000 077 777; do
		FI_WEFT_PARTITION_DIR=$work/$mask/deep
		run 0 sh -c 'umask $1 && "$0" partition create 1 && "$0" partition create -g 0 2' "$ctl" $mask
		run 0 stat --printf '%a ' "$work/$mask"{,/deep,/deep/000{1,2}.key}
		says '755 755 600 640 '
	done
}

case_partition_create_replaces_nothing_and_leaves_nothing() {
	local key=$FI_WEFT_PARTITION_DIR/0001.key before racers=() wins=0 racer

	needs_keys
	for _ in {1..6}; do
		"$ctl" partition create 1 >/dev/null 2>&1 &
		racers+=($!)
	done
	for racer in "${racers[@]}"; do
		! wait "$racer" || wins=$((wins + 1))
	done
	((wins == 1)) || die "$wins made the same partition"
	before=$(<"$key")
	run 1 "$ctl" partition create 1
	says 'File exists'
	[[ $(<"$key") == "$before" ]] || die "the key was replaced"
	ln -s "$work/elsewhere" "${key/0001/0002}"
	run 1 "$ctl" partition create 2
	[[ ! -e $work/elsewhere ]] || die "a link was followed"
	# With a file size limit of 0, writing the key fails.
	run 1 bash -o pipefail -c 'trap "" XFSZ; prlimit --fsize=0 "$0" partition create 3 2>&1 | cat' "$ctl"
	says 'cannot write'
	[[ $(ls -A "$FI_WEFT_PARTITION_DIR") == $'0001.key\n0002.key' ]] || die "something was left"
}

case_a_partition_gets_no_label_that_would_guard_nothing() {
	needs_keys
	[[ ! -e /sys/fs/selinux/enforce ]] || skip "SELinux is on"
	run 1 "$ctl" partition create --json --label system_u:object_r:weft_key_t:s0 1
	holds '.error | test("SELinux, which is off|need libselinux")'
	[[ ! $(ls -A "$FI_WEFT_PARTITION_DIR") ]] || die "something was left"
}

case_a_partition_is_for_its_owner_and_group() {
	needs_keys
	two_users
	run 0 "$ctl" partition create --group 60000 1
	run 0 "$ctl" partition create --owner 60002 2
	run 0 "${member[@]}" "$ctl" partition list --json
	holds '[.partitions[] | [.usable, .owner, .group]] ==
		[[true, "root", "60000"], [false, "60002", "root"]]'
	run 0 "${stranger[@]}" "$ctl" partition check 2
	run 1 "${stranger[@]}" "$ctl" partition check 1
	says 'user 60002 may not read'
	says 'mode 0640, owner root, group 60000'
	run 1 "${member[@]}" "$ctl" partition create 3
	says 'Permission denied'
	run 1 "${member[@]}" "$ctl" partition remove 1
	chmod 711 "$FI_WEFT_PARTITION_DIR"
	run 1 "${member[@]}" "$ctl" partition list --json
	holds '.error | contains("Permission denied")'
}

case_the_cure_for_an_exposed_partition_works_as_printed() {
	needs_keys
	FI_WEFT_PARTITION_DIR="$work/it's a \$(place)"
	run 0 "$ctl" partition create 1
	chmod 644 "$FI_WEFT_PARTITION_DIR/0001.key"
	chmod 777 "$FI_WEFT_PARTITION_DIR"
	run 0 "$ctl" doctor --json
	finds partitions warning 0x0001
	run 1 "$ctl" partition check --json 1
	jq -r '.warning | sub(".*: run "; "")' "$work/out" | sh -e
	run 1 "$ctl" partition check --json 1
	jq -r '.reason | sub(".*: run "; "")' "$work/out" | sh -e
	run 0 "$ctl" partition check --json 1
	holds '.warning == null'
}

case_a_partition_is_neither_made_nor_used_where_others_can_write() {
	needs_keys
	run 0 "$ctl" partition create 1
	chmod 777 "$work/etc"
	run 1 "$ctl" partition create 2
	says "everyone can write to a directory"
	run 1 env FI_WEFT_PARTITION_DIR="$work/etc/more" "$ctl" partition create 2
	[[ $(cd "$work/etc" && echo * ./*/*) == 'partitions ./partitions/0001.key' ]] || die "something was made"
	run 1 "$ctl" partition check --json 1
	jq -r '.reason | sub(".*: run "; "")' "$work/out" | sh -e
	run 0 "$ctl" partition check 1
}

case_thousands_of_partitions_are_listed_in_order() {
	local pkey name

	needs_keys
	mkdir -p "$FI_WEFT_PARTITION_DIR"
	umask 077
	for ((pkey = 65535; pkey > 0; pkey -= 16)); do
		printf -v name %04x $pkey
		echo "the secret of partition $name" >"$FI_WEFT_PARTITION_DIR/$name.key"
	done
	run 0 prlimit --nofile=64 "$ctl" partition list --json
	holds '[.partitions[] | select(.usable) | .pkey] | length == 4096 and . == sort'
}

case_the_doctor_checks_keys() {
	needs_keys
	run 0 "$ctl" partition create 1
	run 0 env FI_WEFT_PARTITION=1 FI_WEFT_AUTH_KEY=hush-hush "$ctl" doctor --json
	finds build ok OpenSSL
	finds keys ok 'partition 0x0001'
	finds keys ok 'authorization key'
	finds shm ok intact
	finds tcp ok intact
	finds udp ok intact
	! grep -q hush "$work/out" "$work/err" || die "the key was printed"
	! grep -q 'has no variable' "$work/out" || die "a key's variable was taken for a misspelling"
	run 1 env FI_WEFT_PARTITION=2 "$ctl" doctor --json
	finds keys failure '0002.key does not exist'
	run 1 env FI_WEFT_AUTH_KEY_FILE=/dev/null "$ctl" doctor --json
	finds keys failure 'not a regular file'
	run 1 env FI_WEFT_AUTH_KEY= "$ctl" doctor --json
	finds variables failure 'set but empty'
}

# meets_a_wrong_key DEVICE
meets_a_wrong_key() {
	local listener

	needs_keys
	run 0 "$ctl" partition create 0x8001
	export FI_WEFT_PARTITION=0x8001 FI_WEFT_DEVICES=$1
	listen env FI_WEFT_AUTH_KEY=right "$ctl" ping --listen 127.0.0.1
	listener=$pid
	run 1 env FI_WEFT_AUTH_KEY=wrong "$ctl" ping 127.0.0.1
	says 'differ in user, key or partition'
	run 1 env FI_WEFT_PARTITION=5 "$ctl" ping --json 127.0.0.1
	holds '.error | contains("cannot join partition 0x0005")'
	start env FI_WEFT_AUTH_KEY=right "$ctl" ping -c 1000000 127.0.0.1
	is_sealed() {
		"$ctl" stat --json "$listener" | jq -e 'any(.endpoints[0].peers[]; .keys_used > 0)' >/dev/null
	}
	soon is_sealed
	kill -STOP "$pid"
	run 0 "$ctl" stat --json "$listener"
	holds '.endpoints[0] | .keyed and .denied > 0 and .forged == 0 and .replayed == 0 and
		.job_key == 4 * 4294967296 + 32769'
	run 0 "$ctl" stat "$listener"
	says 'job key partition 0x8001, keyed'
}

case_ping_explains_a_wrong_key_and_stat_counts_it_over_tcp() {
	meets_a_wrong_key tcp
}

case_ping_explains_a_wrong_key_and_stat_counts_it_over_udp() {
	meets_a_wrong_key udp
}
