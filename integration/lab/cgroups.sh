# shellcheck shell=bash
# Part of kube-lab: cgroups.
# Every process of the lab is in a cgroup below the one that ran "up", so the
# caller's limits still hold, and membership alone decides what gets killed.

# Print "CONTROLLERS DIRECTORY" for each v1 hierarchy.
plan_cgroups() {
	local name controllers path
	name=kube-lab-$(cksum <<<"$STATE" | cut -d' ' -f1)
	while IFS=: read -r _ controllers path; do
		if [[ -n $controllers && -d /sys/fs/cgroup/${controllers#name=} ]]; then
			echo "$controllers /sys/fs/cgroup/${controllers#name=}${path%/}/$name"
		fi
	done </proc/self/cgroup
}

cgroup_dirs() { cut -d' ' -f2 "$STATE/kube-lab.cgroups"; }

make_cgroup() {
	local base dir
	for base in $(cgroup_dirs); do
		for dir in "$base" "$base/$1"; do
			[[ ! -d $dir ]] || continue
			mkdir "$dir"
			if [[ -e $dir/cpuset.cpus ]]; then # born empty, and unusable so
				cat "$dir/../cpuset.cpus" >"$dir/cpuset.cpus"
				cat "$dir/../cpuset.mems" >"$dir/cpuset.mems"
			fi
		done
	done
}

# Moves the calling shell, so call it in a subshell.
join_cgroup() {
	local base
	for base in $(cgroup_dirs); do echo "$BASHPID" >"$base/$1/cgroup.procs"; done
}

# One attempt to empty and remove a member's cgroups; with "", the whole lab's.
reap_cgroup() {
	local base pid status=0
	for base in $(cgroup_dirs); do
		[[ -d $base/$1 ]] || continue
		while read -r pid; do
			kill -KILL "$pid" || true
		done < <(find "$base/$1" -name cgroup.procs -exec cat {} +)
		find "$base/$1" -depth -type d -exec rmdir {} + || status=1
	done
	return "$status"
}
