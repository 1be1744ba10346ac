# shellcheck shell=bash
# Part of kube-lab: namespaces.

nodes() { seq -f 'node%g' "$(<"$STATE/size")"; }
node_ip() { echo "$UNDERLAY.${1#node}"; }
pid_of() { cat "$STATE/$1/pid"; }

# True if the recorded pid is in the member's cgroup, and so is not a reused number.
running() {
	local dir
	[[ -s $STATE/$1/pid ]] || return 1
	read -r _ dir <<<"$CGROUPS"
	grep -qsx "$(pid_of "$1")" "$dir/$1"/{,leaf/}cgroup.procs
}

need_lab() { running outside || die "no lab is up in $STATE"; }
need_node() { [[ ${1:-} =~ ^node[0-9]+$ && -d $STATE/$1 ]] || die "no such node: ${1:-}"; }

in_outside() (
	join_cgroup outside
	exec nsenter -t "$(pid_of outside)" --net "$@"
)

in_node() (
	local node=$1
	shift
	join_cgroup "$node"
	exec nsenter -t "$(pid_of "$node")" --net --mount --uts --ipc --pid --cgroup \
		env -i PATH="$NODE_PATH" HOME=/root "$@"
)

# daemon NODE PROGRAM ARG...
daemon() {
	in_node "$1" setsid -f "${@:2}" </dev/null &>>"$STATE/$1/root/var/log/$2.log"
}

# spawn MEMBER UNSHARE_FLAG...: start the process that holds the namespaces of
# MEMBER, which is a node or "outside".
spawn() {
	rm -f "$STATE/$1/pid"
	make_cgroup "$1"
	(
		join_cgroup "$1"
		cd /
		exec env -i PATH="$NODE_PATH" KUBE_LAB_STATE="$STATE" KUBE_LAB_CACHE="$CACHE" \
			setsid -f unshare "${@:2}" bash "$SELF" _init "$1"
	) </dev/null &>"$STATE/$1/init.log"
	wait_for 20 "$1 to boot" running "$1"
	delegate_controllers "$1"
}

# The process that spawn starts. In a node it is PID 1.
cmd__init() {
	local pid
	[[ $1 == outside || $$ == 1 ]] || die "_init is internal"
	read -r pid _ </proc/self/stat # still the host's /proc, hence the host's number
	exec 3>"$STATE/$1/pid"
	[[ $1 == outside ]] || enter_node_root "$1"
	echo "$pid" >&3
	exec bash -c 'while :; do sleep infinity & wait; done' "kube-lab-$1" 3>&- # reaps orphans
}

enter_node_root() {
	local device setting file
	cd "$STATE/$1" || exit
	mount --bind root root
	mount -t overlay overlay -o lowerdir=/usr,upperdir=usr.upper,workdir=usr.work root/usr
	cd root || exit
	mount --bind -o ro "$CACHE" lab/cache
	mount -t tmpfs -o mode=755 tmpfs run
	mount -t proc proc proc
	mount -t sysfs sysfs sys

	mount -t tmpfs -o mode=755 tmpfs dev
	mkdir dev/{net,pts,shm}
	for device in null zero full random urandom tty kmsg net/tun; do
		[[ ! -e /dev/$device ]] || cp -a "/dev/$device" "dev/$device"
	done
	mount -t devpts -o newinstance,ptmxmode=666 devpts dev/pts
	ln -s pts/ptmx /proc/self/fd dev/
	ln -s fd/0 dev/stdin
	ln -s fd/1 dev/stdout
	ln -s fd/2 dev/stderr

	mount_cgroups sys/fs/cgroup

	# The kubelet writes these machine-wide sysctls unless they already hold the
	# values it wants. Cover them with plain files that hold those values.
	mkdir run/sysctl
	for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
		kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
		file=${setting%=*}
		echo "${setting#*=}" >"run/sysctl/${file##*/}"
		mount --bind "run/sysctl/${file##*/}" "proc/sys/$file"
	done

	pivot_root . mnt
	cd /
	umount -l /mnt
	mount --make-rshared / # for mountPropagation in pods
	echo "$1" >/proc/sys/kernel/hostname
}

start_switch() {
	mkdir "$STATE/outside"
	spawn outside --net
	in_outside sysctl -qw net.ipv4.ip_forward=0 net.ipv6.conf.default.accept_dad=0
	in_outside ip -batch - <<-END
		link set lo up
		address add $OUTSIDE/32 dev lo
		link add switch address 02:00:00:00:00:fe type bridge
		address add $GATEWAY/24 dev switch
		address add ${UNDERLAY6}fe/64 dev switch nodad
		link set switch up
	END
}

plug_in() {
	local node=$1 mac
	printf -v mac '02:00:00:00:00:%02x' "${node#node}"
	in_outside ip -batch - <<-END
		link add $node type veth peer name eth0 address $mac netns $(pid_of "$node")
		link set $node master switch up
	END
	in_node "$node" sysctl -qw net.ipv6.conf.eth0.accept_dad=0
	in_node "$node" ip -batch - <<-END
		link set lo up
		address add $(node_ip "$node")/24 dev eth0
		address add $UNDERLAY6${node#node}/64 dev eth0 nodad
		link set eth0 up
		route add default via $GATEWAY
		route add default via ${UNDERLAY6}fe
	END
	# The least helpful settings that a real host has: forwarding off, strict rp_filter, and Docker's DROP policy.
	in_node "$node" sysctl -qw net.ipv4.ip_forward=0 net.ipv4.conf.{all,default}.rp_filter=1 \
		net.bridge.bridge-nf-call-ip{,6}tables=0
	in_node "$node" sh -ec 'iptables -P FORWARD DROP; ip6tables -P FORWARD DROP'
}
