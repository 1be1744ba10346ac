# shellcheck shell=bash
# Cgroups for scripts/isolate and kube-lab, on v1, hybrid and v2 hosts.
# The caller sets CGROUPS to the output of plan_cgroups. A CHILD is a cgroup below the planned one; "" is the planned one itself.

is_v2_host() { [[ -e /sys/fs/cgroup/cgroup.controllers ]]; }

# Under systemd on a v2 host, move this shell to a new scope, which may use every controller.
# systemd removes the scope when its last process exits.
move_to_systemd_scope() {
	local scope=$1-$$.scope tries path
	is_v2_host && [[ $(</proc/1/comm) == systemd ]] || return 0
	# Not systemd-run, of which some versions expand each "$" in the command.
	busctl --quiet call org.freedesktop.systemd1 /org/freedesktop/systemd1 org.freedesktop.systemd1.Manager \
		StartTransientUnit 'ssa(sv)a(sa(sv))' "$scope" fail 3 PIDs au 1 $$ Delegate b true CollectMode s inactive-or-failed 0 ||
		return 0 # no D-Bus: carry on as on a host without systemd
	for ((tries = 300; tries > 0; tries--)); do
		path=$(sed -n 's/^0:://p' /proc/self/cgroup)
		if [[ $path == */"$scope" ]]; then
			move_processes_to_leaf "/sys/fs/cgroup$path"
			return
		fi
		sleep 0.1
	done
	echo "systemd did not start $scope; see journalctl -u $scope" >&2
	return 1
}

# plan_cgroups NAME: print "HIERARCHY DIRECTORY" for a new cgroup in each mounted hierarchy. That of v2 is called "unified".
plan_cgroups() {
	local hierarchy path
	while IFS=: read -r _ hierarchy path; do
		hierarchy=${hierarchy:-unified}
		if [[ $hierarchy == unified ]] && is_v2_host; then
			# Beside this shell's cgroup: a v2 cgroup with processes cannot give controllers to its children.
			echo "unified /sys/fs/cgroup${path%/*}/$1"
		elif [[ -d /sys/fs/cgroup/${hierarchy#name=} ]]; then
			echo "$hierarchy /sys/fs/cgroup/${hierarchy#name=}${path%/}/$1"
		fi
	done </proc/self/cgroup
}

# make_cgroup CHILD
make_cgroup() {
	local hierarchy dir
	while read -r hierarchy dir; do
		mkdir "$dir/$1"
		if [[ $hierarchy == *cpuset* ]]; then # a v1 cpuset starts empty, and then accepts no process
			cat "$dir/$1/../cpuset.cpus" >"$dir/$1/cpuset.cpus"
			cat "$dir/$1/../cpuset.mems" >"$dir/$1/cpuset.mems"
		fi
	done <<<"$CGROUPS"
}

# join_cgroup CHILD: move the calling shell there, or to its leaf if it has one.
join_cgroup() {
	local dir
	while read -r _ dir; do
		dir=$dir/$1
		[[ ! -d $dir/leaf ]] || dir=$dir/leaf
		echo "$BASHPID" >"$dir/cgroup.procs"
	done <<<"$CGROUPS"
}

# delegate_controllers CHILD: let its children use the v2 controllers. v1 needs no such step.
delegate_controllers() {
	local hierarchy dir
	while read -r hierarchy dir; do
		[[ $hierarchy != unified ]] || move_processes_to_leaf "$dir/$1"
	done <<<"$CGROUPS"
}

# move_processes_to_leaf DIR: empty a v2 cgroup into DIR/leaf, then enable its controllers for its children.
move_processes_to_leaf() {
	local pid controllers
	mkdir "$1/leaf"
	while read -r pid <"$1/cgroup.procs"; do
		echo "$pid" 2>/dev/null >"$1/leaf/cgroup.procs" || [[ ! -e /proc/$pid ]] # it may just have exited
	done
	read -ra controllers <"$1/cgroup.controllers" || return 0 # it has none
	echo "${controllers[@]/#/+}" >"$1/cgroup.subtree_control"
}

# remove_cgroup CHILD: kill its processes and remove it. Fails while they are still exiting, so call it until it succeeds.
remove_cgroup() {
	local dir status=0
	while read -r _ dir; do
		[[ -d $dir/$1 ]] || continue
		if [[ -e $dir/$1/cgroup.kill ]]; then # v2, since Linux 5.14
			echo 1 >"$dir/$1/cgroup.kill"
		else # 0 stands for a process in another PID namespace
			grep -rhvx --include=cgroup.procs 0 "$dir/$1" | xargs -r kill -KILL || true
		fi
		find "$dir/$1" -depth -type d -exec rmdir {} + || status=1
	done <<<"$CGROUPS"
	return "$status"
}

# mount_cgroups DIR: mount the hierarchies of $CGROUPS, laid out as on a host. Call it only in a new cgroup namespace:
# there the mounts show that namespace's cgroup as the root, and cannot change the host's cgroup2 mount options.
mount_cgroups() {
	local hierarchy
	if [[ $CGROUPS == unified* && $CGROUPS != *$'\n'* ]]; then
		mount -n -t cgroup2 cgroup2 "$1"
		return
	fi
	mount -n -t tmpfs -o mode=755 tmpfs "$1"
	while read -r hierarchy _; do
		mkdir "$1/${hierarchy#name=}"
		if [[ $hierarchy == unified ]]; then
			mount -n -t cgroup2 cgroup2 "$1/unified"
		else
			mount -n -t cgroup -o "${hierarchy/#name=/none,name=}" cgroup "$1/${hierarchy#name=}"
		fi
	done <<<"$CGROUPS"
}
